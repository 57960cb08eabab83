package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
)

// A base is one manifest with the cases derived from it, and one line of the answers file.
type base struct {
	File       string     `json:"file"`
	Collection string     `json:"collection"`          // the URL path that creates it
	Namespace  string     `json:"namespace,omitempty"` // empty for a cluster-scoped kind
	Manifest   object     `json:"manifest"`
	Cases      []question `json:"cases"`
}

func (b base) kind() string { return text(b.Manifest, "kind") }
func (b base) name() string { return text(b.Manifest, "metadata", "name") }
func (b base) path() string { return b.Collection + "/" + b.name() }

// The verbs, in the order in which a base goes through them.
const (
	dryCreate  = "dry-run create"
	realCreate = "create"
	dryUpdate  = "dry-run update"
	getTable   = "table"
)

// A question is one request and the reference's answer to it.
type question struct {
	Verb   string `json:"verb"`
	Edit   edit   `json:"edit,omitzero"`
	Strict bool   `json:"strict,omitempty"`
	Want   answer `json:"want"`
}

// An answer is what is kept of a response. Status is 0 if there was none.
type answer struct {
	Status  int      `json:"status"`
	Fields  []string `json:"fields,omitempty"`
	Object  object   `json:"object,omitempty"`
	Message string   `json:"message,omitempty"` // a hint for the reader, never compared
}

func (a answer) agrees(b answer) bool {
	return a.Status == b.Status && slices.Equal(a.Fields, b.Fields) && reflect.DeepEqual(a.Object, b.Object)
}

// verdict classifies an answer. A server error, or a kind that is not served, counts as failed and not as refused.
func (a answer) verdict() string {
	switch a.Status {
	case http.StatusOK, http.StatusCreated:
		return "accepted"
	case http.StatusBadRequest, http.StatusForbidden, http.StatusConflict, http.StatusUnprocessableEntity:
		return "refused"
	}
	return "failed"
}

func writeAnswers(file string, bases []base) error {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	for _, b := range bases {
		if _, err := fmt.Fprintln(zip, encode(b)); err != nil {
			return err
		}
	}
	return errors.Join(zip.Close(), os.WriteFile(file, packed.Bytes(), 0o644))
}

func readAnswers(file string) (bases []base, err error) {
	packed, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	for lines := json.NewDecoder(zip); ; {
		var b base
		if err := lines.Decode(&b); errors.Is(err, io.EOF) {
			return bases, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		bases = append(bases, b)
	}
}
