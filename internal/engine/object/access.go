package object

import (
	"fmt"
	"reflect"
	"slices"
)

// A Verb is something that RBAC can allow.
type Verb string

// The verbs of the API.
const (
	Get              Verb = "get"
	List             Verb = "list"
	Watch            Verb = "watch"
	Create           Verb = "create"
	Update           Verb = "update"
	Patch            Verb = "patch"
	Delete           Verb = "delete"
	DeleteCollection Verb = "deletecollection"
)

// An Access declares what a controller does with one resource. Anything undeclared is refused.
type Access struct {
	Resource    Resource
	Subresource string
	Verbs       []Verb
	// Names optionally narrows the RBAC rule to some objects.
	Names []string

	goType    reflect.Type // the struct that the cache decodes into; nil if metadata is enough
	perSecond float64      // the rate of an Outside
}

// ReadAccess declares that a resource is cached as the Go type T, and may be written with the further verbs. For an
// interface type the cache holds only metadata.
func ReadAccess[T Object](resource Resource, further []Verb) Access {
	access := Access{Resource: resource, Verbs: append([]Verb{Get, List, Watch}, further...)}
	if pointer := reflect.TypeFor[T](); pointer.Kind() == reflect.Pointer {
		access.goType = pointer.Elem()
	}
	return access
}

// OutsideAccess declares calls to a system outside the cluster, at so many a second.
func OutsideAccess(system Resource, perSecond float64) Access {
	return Access{Resource: system, perSecond: perSecond}
}

// Ask declares a controller's questions about the resource. The resource "*" stands for all that its group serves.
func (r Resource) Ask() Access { return Access{Resource: r, Verbs: []Verb{Get, List}} }

// GoType returns the struct type that an Access reads, or nil. Like OutsideRate it is not a method, which would be
// public.
func GoType(a Access) reflect.Type { return a.goType }

// OutsideRate returns the rate of an OutsideAccess, and 0 for any other.
func OutsideRate(a Access) float64 { return a.perSecond }

func (a Access) covers(resource Resource, subresource string) bool {
	if a.Resource.Resource == "*" && a.Resource.Group == resource.Group && a.Subresource == "" {
		return true
	}
	sameResource := a.Resource == AnyResource || a.Resource.GroupResource() == resource.GroupResource()
	return sameResource && a.Subresource == subresource
}

// An AccessList is all that one controller may do.
type AccessList []Access

// Check returns an error that names the missing declaration, if there is one.
func (uses AccessList) Check(verb Verb, resource Resource, subresource string) error {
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

// HasAnyKind reports whether the controller works on all kinds, and so needs discovery.
func (uses AccessList) HasAnyKind() bool {
	return slices.ContainsFunc(uses, func(access Access) bool { return access.Resource == AnyResource })
}
