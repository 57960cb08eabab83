package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	mostReplicas = 5
	mostFiles    = 20
	largestFile  = 64 << 10
)

var (
	bucketName = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,50}[a-z0-9])?$`) // it must do for a Service, and a StatefulSet's labels
	fileName   = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,99}$`)       // no path, and no two that some disks take for one
)

// check does not count on the definition's schema, which somebody may have loosened.
func check(b *Bucket) (problem string) {
	switch {
	case !bucketName.MatchString(b.Name):
		return "The name must begin with a letter, and have no dot and at most 52 characters."
	case b.Spec.Replicas < 0 || b.Spec.Replicas > mostReplicas:
		return fmt.Sprintf("spec.replicas must be from 0 to %d.", mostReplicas)
	case len(b.Spec.Files) > mostFiles:
		return fmt.Sprintf("spec.files may have %d files.", mostFiles)
	}
	for _, name := range slices.Sorted(maps.Keys(b.Spec.Files)) {
		if !fileName.MatchString(name) || strings.HasSuffix(name, ".") || len(b.Spec.Files[name]) > largestFile {
			return fmt.Sprintf("The file %.100q must have a plain lower-case name, and at most %d bytes.", name, largestFile)
		}
	}
	return ""
}
