// Package engine runs controllers. It is the machinery behind package control, which adds Go types and states the
// contracts. Nothing here is generic over a kind, and nothing here may import control.
//
// The path of one change is:
//
//	cache.Table         a feed stores the change, and wakes whoever has read that object, selector or index
//	queue.Queue         hands the object to one worker, once the cache shows its earlier writes
//	reconciler          calls the plan with a Reconcile, which reads the cache and subscribes to what it reads
//	batch               confirms checks, sends the writes through an apiclient.Client, and raises a fence for each
//	events.Recorder     writes the Events in the background
//
// # Ownership and locks
//
// The cache lives as long as Run. Queues, recorders and all that is remembered about an object live for one term of
// leadership. This package has no lock that outlives a call: a task's state belongs to the goroutine that has the task,
// and the queue hands it from one to the next. Package cache gives the order of the locks below it.
package engine

import (
	"context"

	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Controller is a control.Controller or a control.Loop, without its Go type.
type Controller struct {
	Name, Component, FieldManager string
	// Uses includes reading For, and writing its status.
	Uses object.AccessList

	// Loop is set in place of all the fields below.
	Loop func(context.Context, *Handle)

	For object.Resource
	// Matters optionally narrows the updates of For that bring a reconcile.
	Matters func(old, cur object.Object) bool
	// When reports whether an object is reconciled at all. It is false for nil, and for an object of another Go type.
	When func(object.Object) bool
	Plan func(*Reconcile, object.Object) Plan
}

// A Plan is a control.Plan without its Go type. The engine may change Writes in place.
type Plan struct {
	Writes  []Write
	Status  object.Object // may hold a nil pointer
	Events  []events.Event
	Waiting []object.Ref
	Why     string
	Memory  Memory
}

// A Memory is a note from one reconcile of an object to the next.
type Memory struct{ Note any }

// A Failure is a refused write, or a check that the server did not answer.
type Failure struct {
	Verb   object.Verb
	Target object.Ref
	Err    error
}

// selects calls When, and turns its panic into an error.
func (c *Controller) selects(obj object.Object) (selected bool, err error) {
	defer object.RecoverInto(&err, "When")
	return c.When(obj), nil
}

// plan calls Plan, and turns its panic into an error.
func (c *Controller) plan(p *Reconcile, obj object.Object) (plan Plan, err error) {
	defer object.RecoverInto(&err, "the plan")
	p.implied = nil
	return c.Plan(p, obj), nil
}
