package control

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// AddFinalizer keeps obj from being removed until RemoveFinalizer. It needs Patch.
func (k Kind[T]) AddFinalizer(obj T, finalizer string) Write {
	return k.patchMetadata(obj, metadataPatch{Finalizers: new(append(slices.Clip(obj.GetFinalizers()), finalizer))})
}

// RemoveFinalizer takes the finalizer off obj, if that is still the current version. It needs Patch.
func (k Kind[T]) RemoveFinalizer(obj T, finalizer string) Write {
	rest := slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(name string) bool { return name == finalizer })
	w := k.patchMetadata(obj, metadataPatch{Finalizers: &rest})
	w.details.DropsFinalizer = true
	return w
}

// SetOwners replaces the owner references, if obj is still the current version. It needs Patch.
func (k Kind[T]) SetOwners(obj T, owners []metav1.OwnerReference) Write {
	return k.patchMetadata(obj, metadataPatch{OwnerReferences: &owners})
}

// Disown removes the references to some owners. It needs Patch.
func (k Kind[T]) Disown(obj T, owners ...types.UID) Write {
	return k.SetOwners(obj, slices.DeleteFunc(slices.Clone(obj.GetOwnerReferences()), func(ref metav1.OwnerReference) bool {
		return slices.Contains(owners, ref.UID)
	}))
}

// A metadataPatch is a JSON merge patch, which works on kinds whose Go type is unknown.
type metadataPatch struct {
	ResourceVersion string                   `json:"resourceVersion"`
	OwnerReferences *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
	Finalizers      *[]string                `json:"finalizers,omitempty"`
}

func (p metadataPatch) applyTo(stored runtime.Object) {
	obj := stored.(Object)
	obj.SetResourceVersion(p.ResourceVersion)
	if p.OwnerReferences != nil {
		obj.SetOwnerReferences((&metav1.ObjectMeta{OwnerReferences: *p.OwnerReferences}).DeepCopy().OwnerReferences)
	}
	if p.Finalizers != nil {
		obj.SetFinalizers(slices.Clone(*p.Finalizers))
	}
}

func (k Kind[T]) patchMetadata(obj T, patch metadataPatch) Write {
	patch.ResourceVersion = obj.GetResourceVersion()
	data, err := json.Marshal(map[string]metadataPatch{"metadata": patch})
	if err != nil {
		panic(err) // it holds only strings and booleans
	}
	w := newWrite(Patch, k.Ref(obj), "", obj, nil)
	w.details.Patch, w.details.Edit = data, patch.applyTo
	if patch.OwnerReferences != nil {
		w.details.PatchedFields = append(w.details.PatchedFields, "metadata.ownerReferences")
	}
	if patch.Finalizers != nil {
		w.details.PatchedFields = append(w.details.PatchedFields, "metadata.finalizers")
	}
	return w
}
