package engine

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A system outside the cluster is named as a resource of a group that no server can have.
const (
	outsideGroup             = "(outside)"
	changeVerb   object.Verb = "change"
)

// OutsideResource names a system outside the cluster.
func OutsideResource(name string) object.Resource {
	return object.Resource{GroupVersionResource: schema.GroupVersionResource{Group: outsideGroup, Resource: name}}
}

// OutsideChange returns a write that calls effect.
func OutsideChange(system object.Resource, what string, effect func(context.Context) error) Write {
	w := Write{Verb: changeVerb, Target: object.Ref{Resource: system, Name: what}}
	w.Effect = effect
	return w
}

func outsideQuestion(system object.Resource, key any) question {
	return question{Query: apiclient.Query{Of: object.Ref{Resource: system}}, outsideKey: key}
}

// OutsideAnswer returns what an evaluation is to find when it looks at a thing.
func OutsideAnswer(system object.Resource, key, state any, err error) Answer {
	return Answer{outsideQuestion(system, key), reply{state: state, err: err}}
}

// Look returns the state of a thing in an outside system, in the way of Ask. The key must be comparable.
func (p *Reconcile) Look(system object.Resource, key any, look func(context.Context) (any, error)) (state any, err error) {
	known := p.questions.put(outsideQuestion(system, key), func(ctx context.Context, h *Handle) (r reply) {
		r.err = h.callOutside(ctx, system, func(ctx context.Context) (err error) {
			r.state, err = look(ctx)
			return err
		})
		return r
	})
	return known.state, known.err
}

// newLimiters returns one for each outside system. The first declaration of a system sets its rate.
func newLimiters(uses object.AccessList) map[object.Resource]*rate.Limiter {
	limiters := map[object.Resource]*rate.Limiter{}
	for _, access := range uses {
		if perSecond := object.OutsideRate(access); perSecond > 0 && limiters[access.Resource] == nil {
			limiters[access.Resource] = rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond)))
		}
	}
	return limiters
}

// callOutside waits for the system's rate limit, and then gives the call the time-out of a request.
func (h *Handle) callOutside(ctx context.Context, system object.Resource, call func(context.Context) error) (err error) {
	limiter := h.limiters[system]
	if limiter == nil {
		return fmt.Errorf("the controller does not declare in Uses that it uses %s", system.Resource)
	}
	if err := cmp.Or(limiter.Wait(ctx), h.term.Check()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiclient.RequestTimeout)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			h.Log.Error("A call panicked", "outside", system.Resource, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("a call to %s panicked: %v", system.Resource, cause)
		}
		h.metrics.CalledOutside(system.Resource, err)
	}()
	if err = call(ctx); err != nil {
		_ = err.Error() // a nil pointer in an error panics here, and not later in the log
	}
	return err
}

// changeOutside makes a change, and has the next leader wait if it fails.
//
// A change that fails may take effect all the same, and later, because its request may have timed out on the way. A
// look could then find nothing, and removing a finalizer on that evidence would leave the thing behind for good. So a
// finalizer is removed only by a plan that looked after such a change had time to land.
func (h *Handle) changeOutside(ctx context.Context, w *Write) error {
	return h.callOutside(ctx, w.Target.Resource, func(ctx context.Context) (err error) {
		succeeded := false
		defer func() {
			if !succeeded {
				h.term.OutcomeUnknown()
			}
		}()
		err = w.Effect(ctx)
		succeeded = err == nil
		return err
	})
}

// earlierOutsideChangesLand returns when the changes of an earlier process have landed. With an election, the Lease
// ensures that.
func (h *Handle) earlierOutsideChangesLand() time.Time {
	isOutside := func(access object.Access) bool { return object.OutsideRate(access) > 0 }
	if h.term != nil || !slices.ContainsFunc(h.uses, isOutside) {
		return time.Time{}
	}
	return time.Now().Add(h.term.Margin())
}

// keepFinalizers leaves out the removals of finalizers that are too early, and has the object planned again.
func (r *reconciler) keepFinalizers(t *task, p *Reconcile, writes []Write) []Write {
	landed := t.State.outsideChangesLand
	if landed.Before(r.outsideChangesLand) {
		landed = r.outsideChangesLand
	}
	if looked := cmp.Or(p.questions.began, p.Now); !looked.Before(landed) {
		return writes
	}
	kept := slices.DeleteFunc(slices.Clone(writes), Write.removesFinalizer)
	if len(kept) < len(writes) && p.Reached(landed) {
		r.queue.Add(t.Key, false, 0)
	}
	return kept
}
