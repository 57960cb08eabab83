// Package faults intercepts a client's requests to the API server, so that tests can refuse, lose and delay them.
package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A Request is a request that a controller is about to make.
type Request struct {
	// RequestInfo has the verb, resource, subresource, namespace and name. A create has no name.
	*request.RequestInfo
	// Controller is the name of the controller that makes the request, or "" for a shared cache.
	Controller string
	// Send passes the request on towards the server. An interceptor may also call it later, or never.
	Send func() (*http.Response, error)

	Raw *http.Request
}

// FullResource returns the resource as RBAC names it, as in "pods/status".
func (r Request) FullResource() string { return path.Join(r.Resource, r.Subresource) }

// Is reports whether the request has the verb and the resource, as in "update", "pods/status".
func (r Request) Is(verb, resource string) bool {
	return r.Verb == verb && r.FullResource() == resource
}

// Writes reports whether the request asks for a change. Writes of Events and Leases do not count.
func (r Request) Writes() bool {
	return r.Raw.Method != http.MethodGet && !IsEventOrLease(r.APIGroup, r.Resource)
}

// IsEventOrLease reports whether a resource holds Events or Leases, which are written even in a settled cluster.
func IsEventOrLease(group, resource string) bool {
	return resource == "events" && (group == "" || group == "events.k8s.io") ||
		resource == "leases" && group == "coordination.k8s.io"
}

// DeniedByRBAC reports whether RBAC refused the request, rather than admission, which answers with the same status.
// The response's body can still be read afterwards.
func (r Request) DeniedByRBAC(response *http.Response) bool {
	return response.StatusCode == http.StatusForbidden && bytes.Contains(Peek(response), []byte(" cannot "+r.Verb+" resource "))
}

// Peek returns the body of a response, which can still be read afterwards. The response must not be a stream.
func Peek(response *http.Response) []byte {
	body, _ := io.ReadAll(response.Body) // The body is in memory, so this cannot fail.
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

// An Interceptor answers a request, either by calling its Send or in the server's place. It is called concurrently.
type Interceptor func(Request) (*http.Response, error)

// ErrLost is the error that a client gets when a request or its response is lost.
var ErrLost = errors.New("the answer was lost")

// Refuse returns the response that the API server would give for an error.
func Refuse(err *apierrors.StatusError) (*http.Response, error) {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	body, marshalErr := json.Marshal(status)
	return &http.Response{
		StatusCode: int(status.Code),
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(bytes.NewReader(body)),
	}, marshalErr
}

// A Chain holds the interceptors and the watch delays that are in force. The zero value lets everything pass.
//
// It is safe for concurrent use. mu guards interceptors, which is replaced and never changed in place, so a request
// runs through the interceptors that were in force at its start, with no lock held.
type Chain struct {
	// Latency optionally returns how long each event of a new watch is delayed. It must be set before the first
	// request.
	Latency func(resource string) time.Duration

	holds sync.Map // by resource, a channel that is closed when its watches may go on

	mu           sync.Mutex
	interceptors []*Interceptor
}

// Add passes all requests through f until remove is called. The latest to be added sees a request first.
func (c *Chain) Add(f Interceptor) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interceptors = append(slices.Clip(c.interceptors), &f)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.interceptors = slices.DeleteFunc(slices.Clone(c.interceptors), func(other *Interceptor) bool { return other == &f })
	}
}

// IsEmpty reports whether no interceptor is in force.
func (c *Chain) IsEmpty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.interceptors) == 0
}

// Hold keeps back all events of the watches of a resource, until release is called.
func (c *Chain) Hold(resource string) (release func()) {
	released := make(chan struct{})
	c.holds.Store(resource, released)
	return sync.OnceFunc(func() { close(released) })
}

// Before returns a transport that passes a controller's requests through the chain, and then to the server.
func (c *Chain) Before(server http.RoundTripper, controller string) http.RoundTripper {
	return RoundTripper(func(req *http.Request) (*http.Response, error) {
		resolver := request.RequestInfoFactory{
			APIPrefixes:          sets.NewString("api", "apis"),
			GrouplessAPIPrefixes: sets.NewString("api"),
		}
		info, err := resolver.NewRequestInfo(req)
		if err != nil {
			return nil, err
		}
		send := func() (*http.Response, error) { return c.send(server, req, info) }
		c.mu.Lock()
		interceptors := c.interceptors
		c.mu.Unlock()
		for _, intercept := range interceptors {
			next := Request{info, controller, send, req}
			send = func() (*http.Response, error) { return (*intercept)(next) }
		}
		return send()
	})
}

func (c *Chain) send(server http.RoundTripper, req *http.Request, info *request.RequestInfo) (*http.Response, error) {
	if info.Verb != "watch" {
		// As on a real network, a write that has been sent is carried out even if its sender gives up.
		if req.Method != http.MethodGet {
			req = req.WithContext(context.WithoutCancel(req.Context()))
		}
		return server.RoundTrip(req)
	}
	response, err := server.RoundTrip(req)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	if c.Latency != nil {
		response.Body = delay(req.Context(), response.Body, c.Latency(info.Resource))
	}
	response.Body = heldBody{response.Body, req.Context().Done(), &c.holds, info.Resource}
	return response, nil
}

// A RoundTripper is a function that is an http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip implements http.RoundTripper.
func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
