package control

import (
	"github.com/setpoint/setpoint/internal/engine/object"
)

// An Access declares what a controller does with one resource, and anything undeclared is refused. Get one from
// [Kind.Read], [Kind.Own], [Kind.Write], [Kind.Subresource] or [Outside.Use]. Its fields are Resource, Subresource,
// Verbs and Names, which optionally narrows the RBAC rule to some objects.
type Access = object.Access

// A Verb is a string that RBAC can allow.
type Verb = object.Verb

// The verbs with which a controller can write.
const (
	Create Verb = object.Create
	Update Verb = object.Update
	Patch  Verb = object.Patch
	Delete Verb = object.Delete
	// DeleteCollection is for [Kind.DeleteAll].
	DeleteCollection Verb = object.DeleteCollection
)

// The verbs with which a controller can write roles and bindings that give more than it holds itself.
const (
	Escalate Verb = "escalate"
	Bind     Verb = "bind"
)

// Read declares reading the kind, which is then cached, and the given ways of writing it.
func (k Kind[T]) Read(and ...Verb) Access { return object.ReadAccess[T](k.Resource, and) }

// Own declares all that an owner does with its children: read, create, update, patch and delete.
func (k Kind[T]) Own() Access { return k.Read(Create, Update, Patch, Delete) }

// Write declares writing a kind that is not read, and so not cached.
func (k Kind[T]) Write(verbs ...Verb) Access { return Access{Resource: k.Resource, Verbs: verbs} }

// Subresource declares writing a subresource, such as "status".
func (k Kind[T]) Subresource(name string, verbs ...Verb) Access {
	return Access{Resource: k.Resource, Subresource: name, Verbs: verbs}
}
