package control

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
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
// What names the change in a [Failure]. One that fails may still land, so for 5 s no finalizer is removed.
func (o Outside[K, S]) Change(what string, do func(context.Context) error) Write {
	return Write{Verb: changeVerb, Target: Ref{Resource: o.resource(), Name: what}, effect: do}
}

func (w Write) isOutside() bool { return w.effect != nil }

// A change that fails may be made all the same, and later: its request may have timed out on the way. A look
// may then find nothing, and a finalizer that goes on its word leaves the thing behind for good. So a finalizer
// is removed only by a plan that looked after such a change had time to land. The next leader waits as well.

func (h *Handle) change(ctx context.Context, w *Write) error {
	return h.callOutside(ctx, w.Target.Resource, func(ctx context.Context) (err error) {
		made := false
		defer func() {
			if !made {
				h.term.OutcomeUnknown()
			}
		}()
		err = w.effect(ctx)
		made = err == nil
		return err
	})
}

// inheritedChangesLand is when those of an earlier process have landed. With an election, the Lease sees to that.
func (h *Handle) inheritedChangesLand() time.Time {
	if h.term != nil || !slices.ContainsFunc(h.uses, func(access Access) bool { return access.perSecond > 0 }) {
		return time.Time{}
	}
	return time.Now().Add(h.term.Margin())
}

// keepFinalizers leaves out the removals of finalizers that are too early, and has the object planned again.
func (r *reconciler[T]) keepFinalizers(t *task, p *pass, writes []Write) []Write {
	landed := t.changesLand
	if landed.Before(r.changesLand) {
		landed = r.changesLand
	}
	if looked := cmp.Or(p.inquiry.began, p.now); !looked.Before(landed) {
		return writes
	}
	kept := slices.DeleteFunc(slices.Clone(writes), Write.removesFinalizer)
	if len(kept) < len(writes) && (View{p}).Reached(landed) {
		r.queue.add(t.id, false, 0)
	}
	return kept
}

func (w Write) removesFinalizer() bool {
	if w.read == nil || w.body == nil || w.Verb == Create {
		return w.dropsFinalizer
	}
	return slices.ContainsFunc(w.read.GetFinalizers(), func(name string) bool { return !slices.Contains(w.body.GetFinalizers(), name) })
}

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
