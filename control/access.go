package control

import (
	"fmt"
	"reflect"
	"slices"
)

// A Verb is something that RBAC can allow.
type Verb string

// The verbs with which a controller can write.
const (
	Create Verb = "create"
	Update Verb = "update"
	Patch  Verb = "patch"
	Delete Verb = "delete"
	// DeleteCollection is for [Kind.DeleteAll].
	DeleteCollection Verb = "deletecollection"
)

const (
	getVerb   Verb = "get"
	listVerb  Verb = "list"
	watchVerb Verb = "watch"
)

// An Access declares what a controller does with one resource. Anything undeclared is refused.
type Access struct {
	Resource    Resource
	Subresource string
	Verbs       []Verb
	// Names optionally narrows the RBAC rule to some objects.
	Names []string

	newObject func() Object // nil if metadata is enough
	perSecond float64       // the rate of an Outside
}

// Read declares reading the kind, and the given ways of writing it.
func (k Kind[T]) Read(and ...Verb) Access {
	access := Access{Resource: k.Resource, Verbs: append([]Verb{getVerb, listVerb, watchVerb}, and...)}
	if goType := reflect.TypeFor[T](); goType.Kind() == reflect.Pointer {
		access.newObject = func() Object { return reflect.New(goType.Elem()).Interface().(Object) }
	}
	return access
}

// Own declares all that an owner does with its children.
func (k Kind[T]) Own() Access { return k.Read(Create, Update, Patch, Delete) }

// Write declares writing a kind that is not read, and so not cached.
func (k Kind[T]) Write(verbs ...Verb) Access { return Access{Resource: k.Resource, Verbs: verbs} }

// Subresource declares writing a subresource, such as "status".
func (k Kind[T]) Subresource(name string, verbs ...Verb) Access {
	return Access{Resource: k.Resource, Subresource: name, Verbs: verbs}
}

func (a Access) covers(resource Resource, subresource string) bool {
	if a.Resource.Resource == "*" && a.Resource.Group == resource.Group && a.Subresource == "" {
		return true
	}
	return (a.Resource == anyResource || a.Resource.GroupResource() == resource.GroupResource()) && a.Subresource == subresource
}

type accessList []Access

func (uses accessList) check(verb Verb, resource Resource, subresource string) error {
	for _, access := range uses {
		if access.covers(resource, subresource) && slices.Contains(access.Verbs, verb) {
			return nil
		}
	}
	if subresource != "" {
		subresource = "/" + subresource
	}
	return fmt.Errorf("the controller does not declare in Uses that it may %s %s%s", verb, resource, subresource)
}

func (uses accessList) hasAnyKind() bool {
	return slices.ContainsFunc(uses, func(access Access) bool { return access.Resource == anyResource })
}
