// Package control runs controllers. A controller looks and decides; this package does the rest.
//
// A controller is a pure function from an object and a [View] of the cluster to a [Plan].
// Three rules make that enough:
//
//   - Reading is subscribing. Whatever a pass asked the View wakes it again when the answer changes.
//   - A plan is data. Its writes have no order and any subset of them is safe. If B needs A, the plan
//     writes A, and the next pass sees it.
//   - A pass sees the writes of the passes before it. An object is not planned again until the cache
//     shows them, however long that takes.
//
// Most controllers need only [Namespaced], [Controller], [Kind.Ensure], [Run] and perhaps an [Outside].
// The rest is what Setpoint's own controllers need. docs/writing-controllers.md is the guide.
package control

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// An Object is a pointer to an API type with metadata. Objects that a View returns are shared:
// nobody may change them.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Controller keeps the objects of one kind as their specs ask.
type Controller[T Object] struct {
	Identity
	// For is the kind that Plan is called for. [AnyKind] means all of them.
	For Kind[T]
	// Uses lists all that Plan reads and writes, beyond reading For and writing its status.
	Uses []Access
	// When optionally spares the objects for which it is false any pass at all.
	When func(T) bool
	// Plan decides the next step. It must not block, and must depend on nothing but its arguments.
	Plan func(View, T) Plan[T]
}

// A Loop is for work that is not one object's decision, such as scheduling.
type Loop struct {
	Identity
	Uses []Access
	// Run starts once all of Uses is cached, and returns when ctx ends. After a panic it is started again.
	Run func(ctx context.Context, h *Handle)
}

// Identity is how a controller is known to the cluster.
type Identity struct {
	// Name switches the controller on and off, and names it in logs.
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

// A Runner is a Controller of any kind, or a Loop.
type Runner interface {
	// Describe returns who it is and all that it may do.
	Describe() (Identity, []Access)
	check() error
	run(ctx context.Context, h *Handle)
}

// Describe implements Runner.
func (c Controller[T]) Describe() (Identity, []Access) {
	if c.For.Resource == wholeResource {
		return c.withDefaults(), c.Uses
	}
	uses := append([]Access{c.For.Read()}, c.Uses...)
	if hasStatus[T]() {
		uses = append(uses, c.For.Subresource("status", Update))
	}
	return c.withDefaults(), uses
}

// Describe implements Runner.
func (l Loop) Describe() (Identity, []Access) { return l.withDefaults(), l.Uses }
