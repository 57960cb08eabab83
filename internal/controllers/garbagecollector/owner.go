package garbagecollector

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
)

// A dependent is an object of any kind.
type dependent struct {
	control.Object
	kind control.Kind[control.Object]
}

func (d dependent) ref() control.Ref { return d.kind.Ref(d.Object) }

// ownable narrows kinds to those that can have dependents of the owner.
func ownable(kinds []control.Kind[control.Object], owner control.Ref) []control.Kind[control.Object] {
	return slices.DeleteFunc(slices.Clone(kinds), func(kind control.Kind[control.Object]) bool {
		return owner.Resource.Namespaced && !kind.Namespaced
	})
}

func dependentsOf(v control.View, owner control.Ref) (dependents []dependent) {
	for _, kind := range ownable(v.Catalog().Kinds, owner) {
		for _, obj := range kind.Only(ownershipChanged).OwnedBy(v, owner.UID) {
			if owner.Owns(obj) {
				dependents = append(dependents, dependent{obj, kind})
			}
		}
	}
	return dependents
}

// finishOrphaning lets an owner go once nothing refers to it. A dependent that the cache has missed
// would then be deleted against the user's wish, so the server has to vouch for every kind.
func finishOrphaning(v control.View, obj control.Object, p *control.Plan[control.Object]) {
	self, catalog := v.Subject().Ref(obj), v.Catalog()
	if dependents := dependentsOf(v, self); len(dependents) > 0 {
		waitFor(p, dependents, "to be orphaned")
		return
	}
	proofs := []control.Check{catalog.Current()}
	for _, kind := range ownable(catalog.All(), self) {
		proofs = append(proofs, control.NoDependents(kind.Resource, self))
	}
	p.Add(v.Subject().RemoveFinalizer(obj, metav1.FinalizerOrphanDependents).Provided(proofs...))
	p.Why = "its dependents are orphaned"
	for _, failure := range v.Failures() {
		p.Why = fmt.Sprintf("cannot finish orphaning: %s %s: %v", failure.Verb, failure.Target.Resource, failure.Err)
		p.Warn("FailedOrphan", p.Why)
	}
}

// finishCascading lets an owner go once nothing blocks it. A kind that cannot be listed does not hold
// it up: dependents of that kind still go, only later.
func finishCascading(v control.View, obj control.Object, p *control.Plan[control.Object]) {
	self := v.Subject().Ref(obj)
	blockers := slices.DeleteFunc(dependentsOf(v, self), func(d dependent) bool { return !self.IsBlockedBy(d.Object) })
	if len(blockers) > 0 {
		waitFor(p, blockers, "to be deleted")
		breakCycles(v, obj, blockers, p)
		return
	}
	var proofs []control.Check
	for _, kind := range ownable(v.Catalog().All(), self) {
		proofs = append(proofs, control.NoBlockers(kind.Resource, self).IfAnswered())
	}
	p.Add(v.Subject().RemoveFinalizer(obj, metav1.FinalizerDeleteDependents).Provided(proofs...))
	p.Why = "no dependent blocks its deletion"
}

func waitFor(p *control.Plan[control.Object], dependents []dependent, what string) {
	for _, d := range dependents {
		p.WaitFor(d.ref())
	}
	p.Why = fmt.Sprintf("dependents still %s: %d", what, len(dependents))
}

// breakCycles stops waiting for blockers that in turn wait for obj, once no others are left.
func breakCycles(v control.View, obj control.Object, blockers []dependent, p *control.Plan[control.Object]) {
	waiters := sets.New[types.UID]()
	addWaiters(v, obj, waiters)
	if slices.ContainsFunc(blockers, func(d dependent) bool { return !waiters.Has(d.GetUID()) }) {
		return
	}
	for _, d := range blockers {
		references := slices.Clone(d.GetOwnerReferences())
		for i := range references {
			if references[i].UID == obj.GetUID() {
				references[i].BlockOwnerDeletion = new(false)
			}
		}
		p.Add(d.kind.SetOwners(d.Object, references))
	}
	p.Why = "it and its dependents wait for each other"
}

// addWaiters adds the owners whose foreground deletion waits for obj, however indirectly.
func addWaiters(v control.View, obj control.Object, waiters sets.Set[types.UID]) {
	for _, reference := range obj.GetOwnerReferences() {
		kind, readable := v.Catalog().Find(reference)
		if !readable || waiters.Has(reference.UID) {
			continue
		}
		waiter, found := kind.Only(ownershipChanged).Get(v, obj.GetNamespace(), reference.Name)
		if found && stateOf(waiter) == cascading && kind.Ref(waiter).IsBlockedBy(obj) && waiter.GetUID() == reference.UID {
			waiters.Insert(reference.UID)
			addWaiters(v, waiter, waiters)
		}
	}
}
