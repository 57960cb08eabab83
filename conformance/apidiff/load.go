package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
)

// A script is a YAML document that is no manifest. It has objects that must exist throughout, or a sequence.
type script struct {
	Given    []given `json:"given"`
	Sequence string  `json:"sequence"`
	Object   object  `json:"object"`
	Steps    []*step `json:"steps"`
}

// load reads all *.yaml below the folders. The subjects are not yet located, and nothing is derived.
func load(dirs []string) (*recording, error) {
	r := &recording{Served: map[string]leaves{}}
	for _, dir := range dirs {
		err := filepath.WalkDir(dir, func(file string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(file) != ".yaml" {
				return err
			}
			if err := r.loadFile(file); err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(r.Subjects) == 0 {
		return nil, fmt.Errorf("no manifest in %s", strings.Join(dirs, " or "))
	}
	return r, nil
}

func (r *recording) loadFile(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	name := filepath.Base(filepath.Dir(file)) + "/" + filepath.Base(file)
	for documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(string(data))); ; {
		var document object
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case document["kind"] != nil:
			r.Subjects = append(r.Subjects, &subject{File: name, Manifest: document})
		case document != nil:
			if err := r.loadScript(name, document); err != nil {
				return err
			}
		}
	}
}

func (r *recording) loadScript(file string, document object) error {
	var s script
	strict := json.NewDecoder(strings.NewReader(encode(document)))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&s); err != nil {
		return err
	}
	for _, t := range s.Steps {
		if _, known := methods[t.Do]; !known && t.Do != pause {
			return fmt.Errorf("%s: there is no step called %q", s.Sequence, t.Do)
		}
	}
	r.Given = append(r.Given, s.Given...)
	if s.Sequence != "" {
		r.Subjects = append(r.Subjects, &subject{
			File: file, Manifest: s.Object, Scripted: true, Sequences: []*sequence{{s.Sequence, withVariations(s.Steps)}},
		})
	}
	return nil
}

// locate finds the subject's URL in discovery, so that a check needs none. It reports whether the kind is served.
func (s *subject) locate(resources map[string][]any) (subresources []string, found bool) {
	root := "/apis/" + text(s.Manifest, "apiVersion")
	if root == "/apis/v1" {
		root = "/api/v1"
	}
	var plural string
	for _, resource := range resources[root] {
		if text(resource, "kind") != s.kind() || strings.Contains(text(resource, "name"), "/") {
			continue
		}
		plural = text(resource, "name")
		s.Collection = root + "/" + plural
		if get(resource, "namespaced") == true {
			s.Namespace = cmp.Or(text(s.Manifest, "metadata", "namespace"), ownName)
			s.Collection = root + "/namespaces/" + s.Namespace + "/" + plural
		}
	}
	for _, resource := range resources[root] {
		if name, isPart := strings.CutPrefix(text(resource, "name"), plural+"/"); isPart {
			subresources = append(subresources, name)
		}
	}
	return subresources, plural != ""
}
