package garbagecollector

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
)

// An owner is the object that one owner reference names, as far as the cache knows it.
type owner struct {
	control.Ref
	state state
	// invalidNamespace says that the reference breaks the rule that owners are in the dependent's namespace, or in
	// none.
	invalidNamespace bool
}

func resolve(v control.View, dependent control.Object, reference metav1.OwnerReference) owner {
	kind, readable := v.Catalog().Find(reference)
	if !readable {
		return owner{state: unknown}
	}
	o := owner{Ref: control.Ref{Resource: kind.Resource, Name: reference.Name, UID: reference.UID}}
	if kind.Namespaced {
		o.Namespace = dependent.GetNamespace()
		if o.Namespace == "" {
			return owner{state: unknown, invalidNamespace: true}
		}
	}
	kind = kind.Only(stateChanged)
	if cached, found := kind.Get(v, o.Namespace, o.Name); found && cached.GetUID() == o.UID {
		o.state = stateOf(cached)
		return o
	}
	elsewhere, found := kind.WithUID(v, o.UID)
	o.state, o.invalidNamespace = absent, found && elsewhere.GetNamespace() != o.Namespace
	return o
}

// checkOwners deletes an object that has no remaining owner, and otherwise removes its references to the deleted ones.
// The cache may lag behind the creation of an owner, so the API server confirms each deletion first.
func checkOwners(v control.View, obj control.Object, p *control.Plan[control.Object]) {
	var (
		remaining     []metav1.OwnerReference
		checks        []control.Check // confirm that the deleted owners really are deleted
		kept, awaited bool
	)
	for _, reference := range obj.GetOwnerReferences() {
		o := resolve(v, obj, reference)
		switch o.state {
		case present, unknown:
			kept, remaining = true, append(remaining, reference)
		case orphaning:
			kept = true
		case deletingDependents:
			awaited, checks = awaited || o.IsBlockedBy(obj), append(checks, control.Cascading(o.Ref))
		case absent:
			checks = append(checks, control.Gone(o.Ref))
		}
		if o.invalidNamespace {
			p.Warn("OwnerRefInvalidNamespace",
				fmt.Sprintf("ownerRef [%s/%s, name: %s, uid: %s] does not exist in namespace %q",
					reference.APIVersion, reference.Kind, reference.Name, reference.UID, obj.GetNamespace()))
		}
	}
	switch {
	case len(remaining) == len(obj.GetOwnerReferences()):
	case kept:
		p.Add(v.Subject().SetOwners(obj, remaining).Provided(checks...))
		p.Why = "it outlives some of its owners"
	case obj.GetDeletionTimestamp() == nil:
		// The delete is conditional on the resourceVersion, because a newer version may have been orphaned or adopted.
		p.Add(v.Subject().DeleteWith(obj, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{ResourceVersion: new(obj.GetResourceVersion())},
			PropagationPolicy: new(propagation(v, obj, awaited)),
		}).Provided(checks...))
		p.Why = "all its owners are deleted"
	}
}

// propagation returns the policy with which to delete an object. A finalizer that it already has takes precedence.
func propagation(v control.View, obj control.Object, awaited bool) metav1.DeletionPropagation {
	switch {
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	case awaited && (len(v.Catalog().Unreadable) > 0 || len(dependentsOf(v, v.Subject().Ref(obj))) > 0):
		// An owner that waits for this object must also wait for its dependents, which may be of a kind whose cache has
		// not synced yet.
		return metav1.DeletePropagationForeground
	}
	return metav1.DeletePropagationBackground
}
