package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
)

// rounds is how often the reference must give the same answer for a case to be kept.
const rounds = 3

func record(srv *server, dir, out string) error {
	bases, err := load(srv, dir)
	if err != nil {
		return err
	}
	total := 0
	for i, b := range bases {
		if bases[i].Cases, err = stableCases(srv, b); err != nil {
			return err
		}
		total += len(bases[i].Cases)
	}
	if err := writeAnswers(out, bases); err != nil {
		return err
	}
	fmt.Printf("%d answers recorded from %d manifests\n", total, len(bases))
	return nil
}

// stableCases derives the cases of b, and returns those that the reference answers the same way in every round, with
// their answers.
func stableCases(srv *server, b base) ([]question, error) {
	b.Cases = []question{{Verb: realCreate}}
	results, err := srv.ask(b)
	if err != nil {
		return nil, err
	}
	created := results[0].got
	if created.verdict() != "accepted" {
		return nil, fmt.Errorf("%s: %s %s is not valid: %s", b.File, b.kind(), b.name(), created.Message)
	}
	b.Cases = slices.Concat(creates(b.Manifest), b.Cases, updates(b.Manifest, created.Object), []question{{Verb: getTable}})
	for round := range rounds {
		if results, err = srv.ask(b); err != nil {
			return nil, err
		}
		var kept []question
		for i, q := range b.Cases {
			switch got := results[i].got; {
			case got.verdict() == "failed": // An internal error is not behaviour to match.
				log.Printf("left out (status %d): %s %s: %s, %s", got.Status, b.kind(), b.name(), q.Verb, q.Edit)
			case round > 0 && !got.agrees(q.Want):
				log.Printf("left out (unstable): %s %s: %s, %s", b.kind(), b.name(), q.Verb, q.Edit)
			default:
				q.Want = got
				kept = append(kept, q)
			}
		}
		b.Cases = kept
	}
	return b.Cases, nil
}

func load(srv *server, dir string) (bases []base, err error) {
	files, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if len(files) == 0 {
		return nil, fmt.Errorf("no *.yaml in %s", dir)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(data)); ; {
			b := base{File: filepath.Base(file)}
			if err := documents.Decode(&b.Manifest); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			if b.Manifest == nil {
				continue
			}
			if err := locate(srv, &b); err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			bases = append(bases, b)
		}
	}
	return bases, nil
}

// locate finds b's URL through discovery, so that a check needs none.
func locate(srv *server, b *base) error {
	version := text(b.Manifest, "apiVersion")
	root := "/apis/" + version
	if version == "v1" {
		root = "/api/v1"
	}
	_, discovery := srv.do(request{method: http.MethodGet, path: root})
	for _, resource := range list(discovery, "resources") {
		if text(resource, "kind") != b.kind() || strings.Contains(text(resource, "name"), "/") {
			continue
		}
		if get(resource, "namespaced") == true {
			b.Namespace = cmp.Or(text(b.Manifest, "metadata", "namespace"), namePrefix)
			root += "/namespaces/" + b.Namespace
		}
		b.Collection = root + "/" + text(resource, "name")
		return nil
	}
	return fmt.Errorf("no %s in %s: %s", b.kind(), root, cmp.Or(text(discovery, "message"), "not served"))
}
