package control

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// An Object is a pointer to an API type with metadata: it is both a metav1.Object and a runtime.Object. The objects
// that a plan is given or reads are shared with the cache, and must not be changed.
type Object = object.Object

// A Resource says where the API serves a kind. It embeds a schema.GroupVersionResource, and has the fields Kind and
// Namespaced. Its method String spells it as kubectl does, GroupVersionKind returns the kind as owner references name
// it, and Ask returns the [Access] that a [Question] needs.
type Resource = object.Resource

// A Ref names one object, by the fields Resource, Namespace, Name and UID. The UID is empty for an object that does not
// exist yet. Its method Owns reports whether an object has a valid owner reference to it, and IsBlockedBy whether its
// foreground deletion has to wait for an object.
type Ref = object.Ref

// A Kind is the typed handle through which plans read and write one kind of object. It is a plain value, usually a
// package variable.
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
	name := reflect.TypeFor[T]().Elem().Name()
	return Kind[T]{Resource: Resource{GroupVersionResource: version.WithResource(resource), Kind: name}}
}

// Only returns a handle whose reads bring another reconcile only at the updates for which matters is true. An object
// that appears or disappears always brings one. Matters runs while the cache is locked, so it must be quick.
func (k Kind[T]) Only(matters func(old, cur T) bool) Kind[T] {
	k.matters = func(old, cur Object) bool {
		was, wasTyped := old.(T)
		is, isTyped := cur.(T)
		return !wasTyped || !isTyped || matters(was, is)
	}
	return k
}

// Ref names obj.
func (k Kind[T]) Ref(obj T) Ref { return object.RefTo(k.Resource, obj) }

// ControlledBy returns the owner references for a new child of owner.
func (k Kind[T]) ControlledBy(owner T) []metav1.OwnerReference {
	return []metav1.OwnerReference{controllerReference(k.Ref(owner))}
}

func controllerReference(r Ref) metav1.OwnerReference {
	return *metav1.NewControllerRef(&metav1.ObjectMeta{Name: r.Name, UID: r.UID}, r.Resource.GroupVersionKind())
}

// AnyKind stands for every kind that the cluster serves, now or later. Its objects offer only
// their metadata. To read or write one, take the Kind from [View.Subject] or [View.Catalog].
var AnyKind = Kind[Object]{Resource: object.AnyResource}

// WholeCluster is the For of a controller that shares something out among many objects, such as
// addresses or a rate. Its reconciles run one at a time, and each sees the writes of all before it.
var WholeCluster = Kind[*Cluster]{Resource: object.WholeCluster}

// A Cluster is the one object of [WholeCluster]. No server has it, so an event must name what it is About.
type Cluster = object.Cluster
