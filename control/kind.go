package control

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// A Resource says where the API serves a kind.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// GroupVersionKind returns the kind as owner references and events name it.
func (r Resource) GroupVersionKind() schema.GroupVersionKind {
	return r.GroupVersion().WithKind(r.Kind)
}

// String returns the resource as kubectl spells it, as in "deployments.apps".
func (r Resource) String() string { return r.GroupResource().String() }

// A Kind is the typed handle through which plans read and write one kind of object.
type Kind[T Object] struct {
	Resource
	matters func(old, cur Object) bool
}

// Namespaced declares a kind whose objects live in namespaces. T points to a built-in type or to any
// struct with JSON tags, and has the kind's name. No scheme is needed.
func Namespaced[T Object](version schema.GroupVersion, resource string) Kind[T] {
	kind := ClusterScoped[T](version, resource)
	kind.Namespaced = true
	return kind
}

// ClusterScoped declares a kind whose objects have no namespace.
func ClusterScoped[T Object](version schema.GroupVersion, resource string) Kind[T] {
	return Kind[T]{Resource: Resource{GroupVersionResource: version.WithResource(resource), Kind: reflect.TypeFor[T]().Elem().Name()}}
}

// AnyKind stands for every kind that the cluster serves, now or later. Its objects offer only
// their metadata. To read or write one, take the Kind from [View.Subject] or [View.Catalog].
var AnyKind = Kind[Object]{Resource: anyResource}

var anyResource = Resource{GroupVersionResource: schema.GroupVersionResource{Group: "*", Resource: "*"}}

// Only narrows what wakes a reader to the updates for which matters is true. Objects that
// appear or disappear always wake it.
func (k Kind[T]) Only(matters func(old, cur T) bool) Kind[T] {
	k.matters = func(old, cur Object) bool {
		was, wasTyped := old.(T)
		is, isTyped := cur.(T)
		return !wasTyped || !isTyped || matters(was, is)
	}
	return k
}

// A Ref names one object.
type Ref struct {
	Resource        Resource
	Namespace, Name string
	// UID is empty for an object that does not exist yet.
	UID types.UID
}

// Ref names obj.
func (k Kind[T]) Ref(obj T) Ref { return refTo(k.Resource, obj) }

func refTo(resource Resource, obj Object) Ref {
	return Ref{resource, obj.GetNamespace(), obj.GetName(), obj.GetUID()}
}

func (r Ref) key() objectKey { return objectKey{r.Namespace, r.Name} }

// An objectKey finds an object within its kind.
type objectKey struct{ namespace, name string }

func keyOf(obj Object) objectKey { return objectKey{obj.GetNamespace(), obj.GetName()} }

func clone[T Object](obj T) T { return obj.DeepCopyObject().(T) }
