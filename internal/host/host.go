// Package host is what a cluster lends to the controllers in its own process. It reaches control.Run in
// the context, so that none of it is public API.
package host

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// A Host gives each controller credentials of its own, and may spare the cache the API.
type Host struct {
	// Writer returns the credentials with which a controller writes.
	Writer func(controller, component string) *rest.Config
	// Local and ShortCut are optional.
	Local LocalFeed
	// ShortCut makes some updates with less work. If it has not taken one, nothing has happened.
	ShortCut func(ctx context.Context, component, manager string, obj runtime.Object) (stored runtime.Object, taken bool, err error)
}

// A LocalFeed fills a cache straight from a store. It returns false for a resource that it does not
// hold, which is then listed and watched through the API.
type LocalFeed func(resource schema.GroupResource, into Sink) (stop func(), ok bool)

// A Sink receives one resource's objects, in order of revision. It keeps them and never changes them.
type Sink interface {
	Reset(objects []runtime.Object, revision uint64)
	Put(obj runtime.Object, revision uint64)
	Remove(obj runtime.Object, revision uint64)
}

type key struct{}

// With returns a context that carries h.
func With(ctx context.Context, h Host) context.Context { return context.WithValue(ctx, key{}, h) }

// From returns the context's Host, or nil.
func From(ctx context.Context) *Host {
	if h, found := ctx.Value(key{}).(Host); found {
		return &h
	}
	return nil
}
