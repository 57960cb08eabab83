package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	maxReplicas = 5
	maxFiles    = 20
	maxFileSize = 64 << 10
)

var (
	bucketName = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,50}[a-z0-9])?$`) // valid for a Service, and in a StatefulSet's labels
	fileName   = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,99}$`)       // not a path, and no two differ only in case
)

// check does not rely on the CustomResourceDefinition's schema, which somebody may have loosened.
func check(b *Bucket) (problem string) {
	switch {
	case !bucketName.MatchString(b.Name):
		return "The name must begin with a letter, and have no dot and at most 52 characters."
	case b.Spec.Replicas < 0 || b.Spec.Replicas > maxReplicas:
		return fmt.Sprintf("spec.replicas must be from 0 to %d.", maxReplicas)
	case len(b.Spec.Files) > maxFiles:
		return fmt.Sprintf("spec.files may have %d files.", maxFiles)
	}
	for _, name := range slices.Sorted(maps.Keys(b.Spec.Files)) {
		if !fileName.MatchString(name) || strings.HasSuffix(name, ".") || len(b.Spec.Files[name]) > maxFileSize {
			return fmt.Sprintf("The file %.100q must have a plain lower-case name, and at most %d bytes.", name, maxFileSize)
		}
	}
	return ""
}
