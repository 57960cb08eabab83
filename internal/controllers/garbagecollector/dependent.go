package garbagecollector

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
)

// An owner is where one owner reference leads.
type owner struct {
	control.Ref
	state state
	// misplaced says that the reference breaks the rule that owners are in the dependent's namespace, or in none.
	misplaced bool
}

func resolve(v control.View, dependent control.Object, reference metav1.OwnerReference) owner {
	kind, readable := v.Catalog().Find(reference)
	if !readable {
		return owner{state: unknown}
	}
	o := owner{Ref: control.Ref{Resource: kind.Resource, Name: reference.Name, UID: reference.UID}}
	if kind.Namespaced {
		if o.Namespace = dependent.GetNamespace(); o.Namespace == "" {
			return owner{state: unknown, misplaced: true}
		}
	}
	kind = kind.Only(stateChanged)
	if cached, found := kind.Get(v, o.Namespace, o.Name); found && cached.GetUID() == o.UID {
		o.state = stateOf(cached)
		return o
	}
	elsewhere, found := kind.WithUID(v, o.UID)
	o.state, o.misplaced = absent, found && elsewhere.GetNamespace() != o.Namespace
	return o
}

// followOwners deletes an object that no owner keeps, and otherwise drops its references to those that go.
func followOwners(v control.View, obj control.Object, p *control.Plan[control.Object]) {
	var (
		remaining     []metav1.OwnerReference
		proofs        []control.Check // that the owners which go really do
		kept, awaited bool
	)
	for _, reference := range obj.GetOwnerReferences() {
		o := resolve(v, obj, reference)
		switch o.state {
		case present, unknown:
			kept, remaining = true, append(remaining, reference)
		case orphaning:
			kept = true
		case cascading:
			awaited, proofs = awaited || o.IsBlockedBy(obj), append(proofs, control.Cascading(o.Ref))
		case absent:
			proofs = append(proofs, control.Gone(o.Ref))
		}
		if o.misplaced {
			p.Warn("OwnerRefInvalidNamespace", fmt.Sprintf("ownerRef [%s/%s, name: %s, uid: %s] does not exist in namespace %q",
				reference.APIVersion, reference.Kind, reference.Name, reference.UID, obj.GetNamespace()))
		}
	}
	switch {
	case len(remaining) == len(obj.GetOwnerReferences()):
	case kept:
		p.Add(v.Subject().SetOwners(obj, remaining).Provided(proofs...))
		p.Why = "it outlives some of its owners"
	case obj.GetDeletionTimestamp() == nil:
		// A newer version may have been orphaned or adopted.
		p.Add(v.Subject().DeleteWith(obj, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{ResourceVersion: new(obj.GetResourceVersion())},
			PropagationPolicy: new(propagation(v, obj, awaited)),
		}).Provided(proofs...))
		p.Why = "all its owners are deleted"
	}
}

// propagation chooses how to delete an object. A finalizer that was set beforehand is its own choice.
func propagation(v control.View, obj control.Object, awaited bool) metav1.DeletionPropagation {
	switch {
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	case awaited && (len(v.Catalog().Unreadable) > 0 || len(dependentsOf(v, v.Subject().Ref(obj))) > 0):
		// Whoever waits for it also waits for its dependents, which may be of a kind that is still loading.
		return metav1.DeletePropagationForeground
	}
	return metav1.DeletePropagationBackground
}
