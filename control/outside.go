package control

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An Outside is a system beyond the cluster, such as a cloud's API or a disk. Plans see it and change it
// without blocking: the runtime makes the calls, at the system's own rate, and no other object waits for them.
//
// K names a thing in it, and S is that thing's state.
type Outside[K comparable, S any] struct {
	// Name is for logs and metrics. Controllers that use the same Name share one rate.
	Name string
	// Look returns a thing's state, and changes nothing. That the thing is missing is a state, and no error.
	Look func(context.Context, K) (S, error)
	// Recheck is how soon a plan that saw a thing runs again, to notice drift. The default is a minute.
	Recheck time.Duration
	// PerSecond limits looks and changes together, in bursts of a second's worth. The default is 10.
	PerSecond float64
}

const (
	outsideGroup      = "(outside)"
	changeVerb   Verb = "change"
)

func (o Outside[K, S]) resource() Resource {
	return Resource{GroupVersionResource: schema.GroupVersionResource{Group: outsideGroup, Resource: o.Name}}
}

// Use declares See and Change.
func (o Outside[K, S]) Use() Access {
	return Access{Resource: o.resource(), perSecond: cmp.Or(max(o.PerSecond, 0), 10)}
}

// See returns a thing's state in the way of [Question.Ask]: the first time it fails, and the runtime
// drops that plan, looks, and plans again.
func (o Outside[K, S]) See(v View, key K) (state S, err error) {
	v.Reached(v.Now().Add(cmp.Or(o.Recheck, time.Minute)))
	known := v.pass.inquiry.put(request{of: Ref{Resource: o.resource()}, key: key}, func(ctx context.Context, h *Handle) (r reply) {
		r.err = h.callOutside(ctx, o.resource(), func(ctx context.Context) (err error) {
			r.state, err = o.Look(ctx, key)
			return err
		})
		return r
	})
	state, _ = known.state.(S)
	return state, known.err
}

// Change is a write that calls do. Once that succeeds the object is planned again, and sees the result.
// A crash can come at any point, so do must be safe to repeat and to leave half done.
// What names the change in a [Failure].
func (o Outside[K, S]) Change(what string, do func(context.Context) error) Write {
	return Write{Verb: changeVerb, Target: Ref{Resource: o.resource(), Name: what}, effect: do}
}

func (w Write) isOutside() bool { return w.effect != nil }

// callOutside waits for its turn, and then bounds the call as it would a request.
func (h *Handle) callOutside(ctx context.Context, system Resource, call func(context.Context) error) (err error) {
	limiter := h.limiters[system]
	if limiter == nil {
		return fmt.Errorf("the controller does not declare in Uses that it uses %s", system.Resource)
	}
	if err := cmp.Or(limiter.Wait(ctx), h.term.Check()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			h.Log.Error("A call panicked", "outside", system.Resource, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("a call to %s panicked: %v", system.Resource, cause)
		}
		h.measures.calledOutside(system.Resource, err)
	}()
	if err = call(ctx); err != nil {
		_ = err.Error() // a nil pointer in an error panics here, and not later in the log
	}
	return err
}
