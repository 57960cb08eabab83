package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// A recording is the file of answers. Its first line is this header, and each further line is a subject.
type recording struct {
	// Given are the objects that exist throughout, such as the definitions of custom resources.
	Given []given `json:"given,omitempty"`
	// Served describes each resource of each profile's discovery.
	Served   map[string]leaves `json:"served"`
	Subjects []*subject        `json:"-"`
}

type given struct {
	Collection string `json:"collection"`
	Object     object `json:"object"`
}

// A subject is one manifest with the requests about it.
type subject struct {
	File       string `json:"file"`
	Collection string `json:"collection"`          // the URL path that creates it
	Namespace  string `json:"namespace,omitempty"` // empty for a cluster-scoped kind
	Manifest   object `json:"manifest"`
	// Scripted says that its one sequence was written by hand, and that nothing is derived from the manifest.
	Scripted bool `json:"scripted,omitempty"`
	// Base is the object as it was first created. Answers are kept as their differences from it.
	Base      leaves      `json:"base,omitempty"`
	Cases     []*question `json:"cases,omitempty"`
	Sequences []*sequence `json:"sequences,omitempty"`
}

func (s *subject) kind() string { return text(s.Manifest, "kind") }
func (s *subject) name() string { return text(s.Manifest, "metadata", "name") }
func (s *subject) path() string { return s.Collection + "/" + s.name() }

func (s *subject) String() string { return fmt.Sprintf("%s %s (%s)", s.kind(), s.name(), s.File) }

func (r *recording) write(file string) error {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	lines := json.NewEncoder(zip)
	lines.SetEscapeHTML(false)
	err := lines.Encode(r)
	for _, s := range r.Subjects {
		err = errors.Join(err, lines.Encode(s))
	}
	if err := errors.Join(err, zip.Close()); err != nil {
		return err
	}
	return os.WriteFile(file, packed.Bytes(), 0o644)
}

func readRecording(file string) (*recording, error) {
	packed, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	r, lines := &recording{}, json.NewDecoder(zip)
	for err = lines.Decode(r); err == nil; {
		s := &subject{}
		err = lines.Decode(s)
		if err == nil {
			r.Subjects = append(r.Subjects, s)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return r, nil
}
