// Package passes is how a test hears of an operator's reconciles, whichever library runs them.
package passes

import "context"

// An Observer is told of the work on each key. One key's calls do not overlap.
type Observer interface {
	Began(key string)
	// Ended may come once for several calls of Began.
	Ended(key string, err error)
}

type key struct{}

// With returns a context that carries o.
func With(ctx context.Context, o Observer) context.Context { return context.WithValue(ctx, key{}, o) }

// From returns the context's Observer, or nil.
func From(ctx context.Context) Observer {
	o, _ := ctx.Value(key{}).(Observer)
	return o
}
