package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	namePrefix = "apidiff" // the prefix of every namespace and cluster-scoped name that may be written
	workers    = 16
)

// A server is a plain HTTP and JSON client for an API server, without rate limits, retries or client-side validation.
type server struct {
	client *http.Client
	host   string
}

type request struct {
	method, path string
	body         object
	accept       string
}

// connect uses the given file and nothing else: no in-cluster or default address.
func connect(kubeconfig string) (*server, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout = 15 * time.Second
	client, err := rest.HTTPClientFor(config)
	return &server{client, strings.TrimSuffix(config.Host, "/")}, err
}

// do returns status 0, and the error as the body's message, if no JSON came back.
func (s *server) do(r request) (status int, body object) {
	var payload io.Reader
	if r.body != nil {
		payload = strings.NewReader(encode(r.body))
	}
	req, err := http.NewRequest(r.method, s.host+r.path, payload)
	if err != nil {
		return 0, object{"message": err.Error()}
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json"+r.accept)
	response, err := s.client.Do(req)
	if err != nil {
		return 0, object{"message": err.Error()}
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil {
		body = object{"message": "not a JSON object: " + err.Error()}
	}
	return response.StatusCode, body
}

// A result is a request as it was sent and the answer to it.
type result struct {
	sent request
	got  answer
}

// ask sends all of a base's requests, and then deletes the object. The results are in the order of b.Cases.
func (s *server) ask(b base) ([]result, error) {
	if err := s.prepare(b); err != nil {
		return nil, err
	}
	s.remove(b) // left by an interrupted run
	defer s.remove(b)
	results := make([]result, len(b.Cases))
	var stored object // written by the one real create
	for _, verb := range []string{dryCreate, realCreate, dryUpdate, getTable} {
		var wg sync.WaitGroup
		slots := make(chan struct{}, workers)
		for i, q := range b.Cases {
			if q.Verb != verb {
				continue
			}
			if stored == nil && (verb == dryUpdate || verb == getTable) {
				results[i].got.Message = "not asked: the base was not created"
				continue
			}
			slots <- struct{}{}
			wg.Go(func() {
				defer func() { <-slots }()
				sent := q.request(b, stored)
				status, body := s.do(sent)
				results[i] = result{sent, newNormaliser(b.Manifest, q.Edit).answer(status, body)}
				if verb == realCreate && results[i].got.verdict() == "accepted" {
					stored = edit{Op: "drop", Path: []string{"metadata", "managedFields"}}.apply(body)
				}
			})
		}
		wg.Wait()
	}
	return results, nil
}

func (q question) request(b base, stored object) request {
	query := "?dryRun=All"
	if q.Strict {
		query += "&fieldValidation=Strict"
	}
	switch q.Verb {
	case dryCreate:
		return request{method: http.MethodPost, path: b.Collection + query, body: q.Edit.apply(b.Manifest)}
	case realCreate:
		return request{method: http.MethodPost, path: b.Collection, body: b.Manifest}
	case dryUpdate:
		return request{method: http.MethodPut, path: b.path() + query, body: q.Edit.apply(stored)}
	}
	return request{method: http.MethodGet, path: b.path(), accept: ";as=Table;v=v1;g=meta.k8s.io"}
}

// prepare creates the namespace and service accounts that b needs. A server that refuses still gets a score.
func (s *server) prepare(b base) error {
	if !strings.HasPrefix(cmp.Or(b.Namespace, b.name()), namePrefix) {
		return fmt.Errorf("%s: %s %s: its namespace, or else its name, must start with %q", b.File, b.kind(),
			b.name(), namePrefix)
	}
	namespace := cmp.Or(b.Namespace, namePrefix)
	accounts := "/api/v1/namespaces/" + namespace + "/serviceaccounts"
	for _, need := range []struct{ collection, kind, name string }{
		{"/api/v1/namespaces", "Namespace", namespace},
		{accounts, "ServiceAccount", "default"},
		{accounts, "ServiceAccount", text(b.Manifest, "spec", "serviceAccountName")},
	} {
		if need.name == "" {
			continue
		}
		obj := object{"apiVersion": "v1", "kind": need.kind, "metadata": object{"name": need.name}}
		switch status, body := s.do(request{method: http.MethodPost, path: need.collection, body: obj}); status {
		case http.StatusCreated, http.StatusConflict:
		case 0, http.StatusUnauthorized:
			return fmt.Errorf("creating %s %s: %s", need.kind, need.name, text(body, "message"))
		default:
			log.Printf("warning: creating %s %s: %d %s", need.kind, need.name, status, text(body, "message"))
		}
	}
	return nil
}

// remove deletes b's object, and stands in for the controllers that would take its finalizers off.
func (s *server) remove(b base) {
	for range 3 {
		s.do(request{method: http.MethodDelete, path: b.path() + "?gracePeriodSeconds=0&propagationPolicy=Background"})
		status, obj := s.do(request{method: http.MethodGet, path: b.path()})
		if status != http.StatusOK {
			return
		}
		path, holder := b.path(), "metadata"
		if b.kind() == "Namespace" && list(obj, "spec", "finalizers") != nil {
			path, holder = path+"/finalize", "spec"
		}
		s.do(request{
			method: http.MethodPut,
			path:   path,
			body:   edit{Op: "drop", Path: []string{holder, "finalizers"}}.apply(obj),
		})
	}
	log.Printf("warning: cannot delete %s; its creates will disagree until it is gone", b.path())
}
