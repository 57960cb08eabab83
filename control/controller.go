package control

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Controller keeps the objects of one kind as their specs ask.
type Controller[T Object] struct {
	Identity
	// For is the kind that Plan is called for. [AnyKind] means all of them.
	For Kind[T]
	// Uses lists all that Plan reads and writes, beyond reading For and writing its status.
	Uses []Access
	// When optionally selects the objects to reconcile. It runs while the cache is locked, so it must be quick.
	When func(T) bool
	// Plan decides the next writes for one object. It is called concurrently for different objects, and not for an
	// object that is gone. It must not block, change its arguments, or depend on anything else.
	Plan func(View, T) Plan[T]
}

// Identity is how a controller is known to the cluster.
type Identity struct {
	// Name is required. It names the controller in logs and metrics.
	Name string
	// Component is the source of its events. The default is Name and "-controller".
	Component string
	// FieldManager owns the fields that it writes. The default is Name.
	FieldManager string
}

func (id Identity) withDefaults() Identity {
	id.Component = cmp.Or(id.Component, id.Name+"-controller")
	return id
}

// A Runner is a [Controller] of any kind, or a [Loop].
type Runner interface {
	// Describe returns the controller's identity, with its defaults, and all that it may do.
	Describe() (Identity, []Access)

	validate() error
	untyped() engine.Controller
}

// Describe implements [Runner].
func (c Controller[T]) Describe() (Identity, []Access) {
	if c.For.Resource == object.WholeCluster {
		return c.withDefaults(), c.Uses
	}
	uses := append([]Access{c.For.Read()}, c.Uses...)
	if engine.HasStatus[T]() {
		uses = append(uses, c.For.Subresource("status", Update))
	}
	return c.withDefaults(), uses
}

func (c Controller[T]) validate() error {
	switch {
	case c.For.Resource == (Resource{}):
		return errors.New("it has no For")
	case c.Plan == nil:
		return errors.New("it has no Plan")
	}
	return engine.CheckStatus[T]()
}

func (c Controller[T]) untyped() engine.Controller {
	untyped, catalogs := describe(c), &catalogMemo{}
	untyped.For, untyped.Matters = c.For.Resource, c.For.matters
	untyped.When = func(obj Object) bool {
		subject, fits := obj.(T)
		return fits && (c.When == nil || c.When(subject))
	}
	untyped.Plan = func(reconcile *engine.Reconcile, obj Object) engine.Plan {
		return c.Plan(View{reconcile, catalogs}, obj.(T)).untyped()
	}
	return untyped
}

func describe(runner Runner) engine.Controller {
	id, uses := runner.Describe()
	return engine.Controller{Name: id.Name, Component: id.Component, FieldManager: id.FieldManager, Uses: uses}
}

// validated returns the runners as the engine takes them, or the first fault in their declarations.
func validated(runners ...Runner) ([]engine.Controller, error) {
	controllers := make([]engine.Controller, len(runners))
	for i, runner := range runners {
		controllers[i] = runner.untyped()
		if err := runner.validate(); err != nil && controllers[i].Name != "" { // the engine reports a missing name
			return nil, fmt.Errorf("the controller %s: %w", controllers[i].Name, err)
		}
	}
	return controllers, engine.Validate(controllers...)
}
