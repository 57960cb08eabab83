package control

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Claim returns the objects that owner controls and its selector matches. Owner must be the object
// being planned.
//
// Matching objects without a controller are adopted, and controlled ones that no longer match are
// released. A reconcile that finds either does only that, and its plan is dropped: counting on an adoption
// that then fails would delete or create the wrong children.
func (k Kind[T]) Claim(v View, owner Object, matching *metav1.LabelSelector) []T {
	return k.ClaimIf(v, owner, matching, func(T) bool { return true })
}

// ClaimIf is Claim for an owner that asks more of a child than its labels, such as a certain name.
func (k Kind[T]) ClaimIf(v View, owner Object, matching *metav1.LabelSelector, fits func(T) bool) []T {
	return k.claim(v, owner, k.OwnedBy(v, owner.GetUID()), matching, fits, "")
}

// Claim is [Kind.Claim] for an owner that need not see all its children: it considers those that the
// index files under the owner's UID. An adopted object gets the finalizer, if any, in the same write.
func (i Index[T]) Claim(v View, owner Object, matching *metav1.LabelSelector, finalizer string) []T {
	return i.kind.claim(v, owner, i.Get(v, string(owner.GetUID())), matching, func(T) bool { return true }, finalizer)
}

func (k Kind[T]) claim(
	v View, owner Object, children []T, matching *metav1.LabelSelector, fits func(T) bool, finalizer string,
) []T {
	selector, err := metav1.LabelSelectorAsSelector(matching)
	if err != nil {
		panic(err) // validation refuses such a selector
	}
	leaving := owner.GetDeletionTimestamp() != nil
	var claimed []T
	for _, child := range children {
		switch {
		case !metav1.IsControlledBy(child, owner) || child.GetNamespace() != owner.GetNamespace():
		case selector.Matches(labels.Set(child.GetLabels())) && fits(child):
			claimed = append(claimed, child)
		case !leaving:
			v.reconcile.Imply(k.Disown(child, owner.GetUID()).untyped())
		}
	}
	if leaving {
		return claimed
	}
	orphans := k.query(owner.GetNamespace())
	orphans.Selector, orphans.Orphans = selector, true
	for _, orphan := range list[T](v, orphans) {
		if orphan.GetDeletionTimestamp() == nil && fits(orphan) {
			v.reconcile.Imply(k.adopt(orphan, v.reconcile.Subject, finalizer).untyped())
		}
	}
	return claimed
}

// adopt asks the server about the owner first: a cached one may have been deleted with its
// children orphaned, and adopting them again would have them collected.
func (k Kind[T]) adopt(orphan T, owner Ref, finalizer string) Write {
	others := slices.DeleteFunc(slices.Clone(orphan.GetOwnerReferences()), func(ref metav1.OwnerReference) bool {
		return ref.UID == owner.UID
	})
	patch := metadataPatch{OwnerReferences: new(append(others, controllerReference(owner)))}
	if finalizer != "" && !slices.Contains(orphan.GetFinalizers(), finalizer) {
		patch.Finalizers = new(append(slices.Clip(orphan.GetFinalizers()), finalizer))
	}
	return k.patchMetadata(orphan, patch).Provided(Alive(owner))
}
