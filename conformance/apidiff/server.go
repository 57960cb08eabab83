package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	ownName = "apidiff" // the user, the default field manager and the default namespace
	workers = 16
	// patience bounds a wait for the controllers that run inside an API server.
	patience = 10 * time.Second
)

// A server is a plain HTTP and JSON client for an API server, without rate limits, retries or client-side validation.
type server struct {
	client *http.Client
	host   string
	slots  chan struct{} // bounds the requests in flight
}

type request struct {
	method, path string
	body         any
	contentType  string
	// as names the form in which the object is wanted, such as Table.
	as string
	// until is the type and the name of the last event to read from a watch.
	until string
}

// A response has status 0, and the error as the body's message, if no JSON came back.
type response struct {
	status   int
	body     object
	warnings []string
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
	config.Timeout, config.UserAgent, config.DisableCompression = time.Minute, ownName, true
	config.NextProtos = []string{"http/1.1"} // which costs both sides less
	// Some answers name the user, who must therefore be the same on every server.
	config.Impersonate = rest.ImpersonationConfig{UserName: ownName, Groups: []string{"system:masters"}}
	client, err := rest.HTTPClientFor(config)
	return &server{client, strings.TrimSuffix(config.Host, "/"), make(chan struct{}, workers)}, err
}

func (s *server) do(r request) response {
	s.slots <- struct{}{}
	defer func() { <-s.slots }()
	var payload io.Reader
	if r.body != nil {
		payload = strings.NewReader(encode(r.body))
	}
	req, err := http.NewRequest(r.method, s.host+r.path, payload)
	if err != nil {
		return response{body: object{"message": err.Error()}}
	}
	req.Header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	req.Header.Set("Accept", "application/json")
	if r.as != "" {
		req.Header.Set("Accept", "application/json;as="+r.as+";v=v1;g=meta.k8s.io")
	}
	reply, err := s.client.Do(req)
	if err != nil {
		return response{body: object{"message": err.Error()}}
	}
	defer reply.Body.Close()
	got := response{status: reply.StatusCode}
	warnings, _ := utilnet.ParseWarningHeaders(reply.Header.Values("Warning"))
	for _, warning := range warnings {
		got.warnings = append(got.warnings, warning.Text)
	}
	if r.until != "" && reply.StatusCode == http.StatusOK {
		got.body = object{"events": readEvents(reply.Body, r.until)}
		return got
	}
	data, err := io.ReadAll(reply.Body)
	if err == nil {
		err = json.Unmarshal(data, &got.body)
	}
	if err != nil {
		got.body = object{"message": "not a JSON object: " + err.Error()}
	}
	return got
}

func (s *server) get(path string) response { return s.do(request{method: http.MethodGet, path: path}) }

// readEvents reads a watch up to the given event, or else to its end. A server sends bookmarks whenever it likes,
// so only the one that ends the initial events is kept.
func readEvents(stream io.Reader, until string) (events []any) {
	for lines := json.NewDecoder(stream); ; {
		var event object
		if lines.Decode(&event) != nil {
			return events
		}
		if event["type"] == "BOOKMARK" && get(event, "object", "metadata", "annotations") == nil {
			continue
		}
		events = append(events, event)
		if until == strings.TrimSpace(text(event, "type")+" "+text(event, "object", "metadata", "name")) {
			return events
		}
	}
}

// settled reads an object once the controllers that run inside an API server have nothing more to do to it.
func (s *server) settled(path string) response {
	for deadline := time.Now().Add(patience); ; <-time.After(20 * time.Millisecond) {
		got := s.get(path)
		if !isUnsettled(got.body) || time.Now().After(deadline) {
			return got
		}
	}
}

// reconciled maps the kinds whose status an API server writes itself to the condition that it writes last.
var reconciled = map[string]string{
	"CustomResourceDefinition": "Established", "APIService": "Available", "FlowSchema": "Dangling",
}

func isUnsettled(obj object) bool {
	last := reconciled[text(obj, "kind")]
	if last == "" {
		return false
	}
	return slices.Contains(list(obj, "metadata", "finalizers"), "customresourcecleanup.apiextensions.k8s.io") ||
		!slices.ContainsFunc(list(obj, "status", "conditions"), func(condition any) bool {
			return text(condition, "type") == last && text(condition, "reason") != "Installing"
		})
}

// prepare creates the given objects, and the namespaces and service accounts that the subjects need.
// A server that refuses still gets a score.
func (s *server) prepare(objects []given, subjects []*subject) error {
	objects = slices.Clone(objects)
	seen := map[string]bool{}
	need := func(collection, kind, name string) {
		if name != "" && !seen[collection+name] {
			seen[collection+name] = true
			objects = append(objects, given{collection, object{"apiVersion": "v1", "kind": kind, "metadata": object{"name": name}}})
		}
	}
	for _, b := range subjects {
		if owner := cmp.Or(b.Namespace, b.name()); !strings.Contains(owner, ownName) && !strings.HasPrefix(owner, "192.0.2.") {
			return fmt.Errorf("%s: its namespace, or else its name, must contain %q", b, ownName)
		}
		namespace := cmp.Or(b.Namespace, ownName)
		accounts := "/api/v1/namespaces/" + namespace + "/serviceaccounts"
		need("/api/v1/namespaces", "Namespace", namespace)
		need(accounts, "ServiceAccount", "default")
		need(accounts, "ServiceAccount", text(b.Manifest, "spec", "serviceAccountName"))
	}
	for _, g := range objects {
		path := g.Collection + "/" + text(g.Object, "metadata", "name")
		switch got := s.do(request{method: http.MethodPost, path: g.Collection, body: g.Object}); got.status {
		case http.StatusCreated, http.StatusConflict:
			s.settled(path)
		case 0, http.StatusUnauthorized:
			return fmt.Errorf("creating %s: %s", path, text(got.body, "message"))
		default:
			log.Printf("warning: creating %s: %d %s", path, got.status, text(got.body, "message"))
		}
	}
	return nil
}

// remove deletes an object, and stands in for the controllers that would take its finalizers off.
func (s *server) remove(path string) {
	for range 4 {
		deleted := s.do(request{method: http.MethodDelete, path: path + "?gracePeriodSeconds=0&propagationPolicy=Background"})
		if deleted.status == http.StatusNotFound {
			return
		}
		left := s.settled(path)
		if left.status != http.StatusOK {
			return
		}
		route, holder := path, "metadata"
		if left.body["kind"] == "Namespace" && list(left.body, "spec", "finalizers") != nil {
			route, holder = path+"/finalize", "spec"
		}
		released := edit{Op: "drop", Path: []string{holder, "finalizers"}}.apply(left.body)
		s.do(request{method: http.MethodPut, path: route, body: released})
	}
	log.Printf("warning: cannot delete %s; its creates will disagree until it is gone", path)
}
