package apiserver

import (
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/transport"
)

// Hooks let a test observe and intercept the server's work. Each is optional.
type Hooks struct {
	// Observe is called for every write that has changed the store, before its request is answered. It must be quick,
	// and safe for concurrent use.
	Observe func(Write)
	// WrapWebhooks comes between the server and the webhooks that it calls, also those whose Service is missing.
	WrapWebhooks transport.WrapperFunc
}

// unresolved is the address of a Service that has none. The library looks a Service up before any
// wrapper sees the call, so the failure has to wait until the wrapper has declined.
const unresolved = "unresolved.invalid"

func (s *Server) webhookServices() webhook.ServiceResolver {
	return s.resolveLate(serviceResolver{s.storage, s.config.Nodes})
}

func (s *Server) resolveLate(services webhook.ServiceResolver) webhook.ServiceResolver {
	if s.config.WrapWebhooks == nil {
		return services
	}
	return lateResolver{services}
}

type lateResolver struct{ webhook.ServiceResolver }

func (r lateResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	if endpoint, err := r.ServiceResolver.ResolveEndpoint(namespace, name, port); err == nil {
		return endpoint, nil
	}
	return &url.URL{Scheme: "https", Host: unresolved}, nil
}

func (s *Server) wrapWebhooks() transport.WrapperFunc {
	if s.config.WrapWebhooks == nil {
		return nil
	}
	return func(network http.RoundTripper) http.RoundTripper { return s.config.WrapWebhooks(resolvedOnly{network}) }
}

type resolvedOnly struct{ network http.RoundTripper }

func (t resolvedOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Host == unresolved {
		return nil, fmt.Errorf("nothing serves the path %s, and %s has no endpoint that can be reached", req.URL.Path, req.Host)
	}
	return t.network.RoundTrip(req)
}

// A Write is one that has changed the store. Two writes of one object can be reported out of order.
type Write struct {
	Resource    schema.GroupResource
	Subresource string
	// User is the name of whoever asked for it.
	User string
	// Object is the result, or the last state of one that is Removed. It must not be kept or changed.
	Object  runtime.Object
	Removed bool
}
