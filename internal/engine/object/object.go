// Package object has the types by which all parts of the controller runtime name API objects, resources and rights.
// Package control publishes them under the same names, so their exported fields and methods are public API.
package object

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// An Object is a pointer to an API type with metadata.
type Object interface {
	metav1.Object
	runtime.Object
}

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

// Two resources that no server has stand for more than one kind.
var (
	// AnyResource is behind control.AnyKind.
	AnyResource = Resource{GroupVersionResource: schema.GroupVersionResource{Group: "*", Resource: "*"}}
	// WholeCluster is behind control.WholeCluster.
	WholeCluster = Resource{GroupVersionResource: schema.GroupVersionResource{Resource: "cluster"}, Kind: "Cluster"}
)

// A Cluster is the one object of WholeCluster.
type Cluster struct{ metav1.PartialObjectMetadata }

// ScaleSubresource is the one subresource whose body is of another kind than its object.
const ScaleSubresource = "scale"

// A Ref names one object.
type Ref struct {
	Resource        Resource
	Namespace, Name string
	// UID is empty for an object that does not exist yet.
	UID types.UID
}

// RefTo names an object of a resource.
func RefTo(resource Resource, obj Object) Ref {
	return Ref{resource, obj.GetNamespace(), obj.GetName(), obj.GetUID()}
}

// Owns reports whether obj has a valid owner reference to r.
func (r Ref) Owns(obj Object) bool { return r.referenceIn(obj, false) }

// IsBlockedBy reports whether a foreground deletion of r has to wait for obj.
func (r Ref) IsBlockedBy(obj Object) bool { return r.referenceIn(obj, true) }

// referenceIn compares more than the UID: a reference with a wrong name or kind, or from another
// namespace, leads elsewhere when it is followed.
func (r Ref) referenceIn(obj Object, blocking bool) bool {
	if r.Resource.Namespaced && obj.GetNamespace() != r.Namespace {
		return false
	}
	return slices.ContainsFunc(obj.GetOwnerReferences(), func(reference metav1.OwnerReference) bool {
		return reference.UID == r.UID && reference.Name == r.Name && IsNamedBy(r.Resource, reference) &&
			(!blocking || ptr.Deref(reference.BlockOwnerDeletion, false))
	})
}

// IsNamedBy reports whether an owner reference is to an object of the resource, in any version.
func IsNamedBy(r Resource, reference metav1.OwnerReference) bool {
	return reference.Kind == r.Kind && schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).Group == r.Group
}

// A Key finds an object within its resource.
type Key struct{ Namespace, Name string }

// KeyOf returns an object's key.
func KeyOf(obj Object) Key { return Key{obj.GetNamespace(), obj.GetName()} }

// KeyOfRef returns the key of the object that a Ref names.
func KeyOfRef(r Ref) Key { return Key{r.Namespace, r.Name} }

// Clone returns a deep copy.
func Clone[T Object](obj T) T { return obj.DeepCopyObject().(T) }

// RevisionOf returns an object's resourceVersion as a number.
func RevisionOf(obj Object) uint64 { return ParseRevision(obj.GetResourceVersion()) }

// ParseRevision returns 0, which every cache has reached, for the rare server whose versions are not numbers.
func ParseRevision(resourceVersion string) uint64 {
	revision, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return revision
}

// IsBuiltIn reports whether a type is one of Kubernetes' own, which have a protobuf encoding. client-go's scheme cannot
// tell that, because programs add their own types to it.
func IsBuiltIn(obj Object) bool {
	return strings.HasPrefix(reflect.TypeOf(obj).Elem().PkgPath(), "k8s.io/api/")
}

// RecoverInto turns a panic into an error. An object's own methods are a controller author's code, like its plan, and
// one bad object must not end the process. RecoverInto must be deferred directly.
func RecoverInto(err *error, what string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s panicked: %v\n%s", what, cause, debug.Stack())
	}
}
