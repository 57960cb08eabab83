package control

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/engine/consult"
)

// Owns reports whether obj has a valid owner reference to r.
func (r Ref) Owns(obj Object) bool { return r.referenceIn(obj, false) }

// IsBlockedBy reports whether a foreground deletion of r has to wait for obj.
func (r Ref) IsBlockedBy(obj Object) bool { return r.referenceIn(obj, true) }

// referenceIn takes more than the UID: a reference with a wrong name or kind, or from another
// namespace, leads elsewhere when it is followed.
func (r Ref) referenceIn(obj Object, blocking bool) bool {
	if r.Resource.Namespaced && obj.GetNamespace() != r.Namespace {
		return false
	}
	return slices.ContainsFunc(obj.GetOwnerReferences(), func(reference metav1.OwnerReference) bool {
		return reference.UID == r.UID && reference.Name == r.Name && r.Resource.isNamedBy(reference) &&
			(!blocking || ptr.Deref(reference.BlockOwnerDeletion, false))
	})
}

func (r Resource) isNamedBy(reference metav1.OwnerReference) bool {
	return reference.Kind == r.Kind && schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).Group == r.Group
}

var byUID = &index{func(obj Object) []string { return []string{string(obj.GetUID())} }}

// WithUID returns the object that has the UID, in whichever namespace.
func (k Kind[T]) WithUID(v View, uid types.UID) (obj T, found bool) {
	if all := k.find(v, consult.Need{Related: true}, topic{index: byUID, value: string(uid)}); len(all) > 0 {
		return all[0], true
	}
	return obj, false
}
