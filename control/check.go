package control

import (
	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Check is a fact that the server must confirm before a write that a stale cache would make harmful. Give it to
// [Write.Provided]. The controller must declare that it reads the resource.
type Check struct{ check engine.Check }

// Exists holds if the object exists, even if it is being deleted.
func Exists(ref Ref) Check { return Check{engine.Check{Fact: engine.Exists, Of: ref}} }

// Alive holds if the object exists and is not being deleted.
func Alive(ref Ref) Check { return Check{engine.Check{Fact: engine.Alive, Of: ref}} }

// Gone holds if no object has the name, or one with another UID has.
func Gone(ref Ref) Check { return Check{engine.Check{Fact: engine.Gone, Of: ref}} }

// Cascading holds if the object is being deleted in the foreground, or is gone.
func Cascading(ref Ref) Check { return Check{engine.Check{Fact: engine.Cascading, Of: ref}} }

// Unchanged holds if obj is still the current version.
func (k Kind[T]) Unchanged(obj T) Check {
	return Check{engine.Check{Fact: engine.Unchanged, Of: k.Ref(obj), Version: obj.GetResourceVersion()}}
}

// Empty holds if the namespace has no objects of the resource.
func Empty(resource Resource, namespace string) Check {
	return Check{engine.Check{Fact: engine.Empty, Of: Ref{Resource: resource, Namespace: namespace}}}
}

// NoDependents holds if no object of the resource is a dependent of owner.
func NoDependents(resource Resource, owner Ref) Check {
	in := Ref{Resource: resource, Namespace: owner.Namespace}
	return Check{engine.Check{Fact: engine.NoDependents, Of: in, Owner: owner}}
}

// NoBlockers holds if no object of the resource blocks the deletion of owner.
func NoBlockers(resource Resource, owner Ref) Check {
	in := Ref{Resource: resource, Namespace: owner.Namespace}
	return Check{engine.Check{Fact: engine.NoBlockers, Of: in, Owner: owner}}
}

// Current holds if discovery has nothing to add to the catalog, such as a kind defined a moment ago.
func (c Catalog) Current() Check {
	return Check{engine.Check{Fact: engine.Current, Of: Ref{Resource: object.AnyResource}, Edition: c.edition}}
}

// IfAnswered lets the write go ahead also when the server cannot tell.
func (c Check) IfAnswered() Check {
	c.check.Optional = true
	return c
}
