package control

import (
	"cmp"
	"context"
	"time"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// An Outside is a system beyond the cluster, such as a cloud's API or a disk. Plans see it and change it
// without blocking: the runtime makes the calls, at the system's own rate, and no other object waits for them.
//
// K names a thing in it, and S is that thing's state.
type Outside[K comparable, S any] struct {
	// Name is for logs and metrics. Controllers that use the same Name share one rate.
	Name string
	// Look returns a thing's state, and changes nothing. That the thing is missing is a state, and not an error.
	Look func(context.Context, K) (S, error)
	// Recheck is how soon a plan that saw a thing runs again, to notice drift. The default is a minute.
	Recheck time.Duration
	// PerSecond limits looks and changes together, in bursts of a second's worth. The default is 10.
	PerSecond float64
}

// Use declares See and Change.
func (o Outside[K, S]) Use() Access {
	return object.OutsideAccess(engine.OutsideResource(o.Name), cmp.Or(max(o.PerSecond, 0), 10))
}

// See returns a thing's state, or the error of Look, and does not block. The first time it returns an error, and the
// plan is dropped whatever it returns. The runtime then calls Look, and plans again with the result.
func (o Outside[K, S]) See(v View, key K) (state S, err error) {
	v.Reached(v.Now().Add(cmp.Or(o.Recheck, time.Minute)))
	look := func(ctx context.Context) (any, error) { return o.Look(ctx, key) }
	found, err := v.reconcile.Look(engine.OutsideResource(o.Name), key, look)
	state, _ = found.(S)
	return state, err
}

// Change returns a write that calls do. Once that succeeds the object is reconciled again, and sees the result. A crash
// can come at any point, so do must be safe to repeat and to leave half done. What names the change in logs and in a
// [Failure]. A change that fails may still take effect, so for 5 s after one no finalizer is removed.
func (o Outside[K, S]) Change(what string, do func(context.Context) error) Write {
	return writeOf(engine.OutsideChange(engine.OutsideResource(o.Name), what, do))
}

// An Answer stands in for a call of an [Outside]'s Look, which [Evaluate] never makes.
type Answer struct{ answer engine.Answer }

// Answer returns what See is to return for a key, for [Input].Answers.
func (o Outside[K, S]) Answer(key K, state S, err error) Answer {
	return Answer{engine.OutsideAnswer(engine.OutsideResource(o.Name), key, state, err)}
}
