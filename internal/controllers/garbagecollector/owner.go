package garbagecollector

import (
	"fmt"
	"slices"
	"strings"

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

// dependentKinds narrows kinds to those that can have dependents of the owner.
func dependentKinds(kinds []control.Kind[control.Object], owner control.Ref) []control.Kind[control.Object] {
	return slices.DeleteFunc(slices.Clone(kinds), func(kind control.Kind[control.Object]) bool {
		return owner.Resource.Namespaced && !kind.Namespaced
	})
}

func dependentsOf(v control.View, owner control.Ref) (dependents []dependent) {
	for _, kind := range dependentKinds(v.Catalog().Kinds, owner) {
		for _, obj := range kind.Only(ownershipChanged).OwnedBy(v, owner.UID) {
			if owner.Owns(obj) {
				dependents = append(dependents, dependent{obj, kind})
			}
		}
	}
	return dependents
}

// finishOrphaning removes the orphan finalizer once nothing refers to the owner. A dependent that the cache has not
// seen yet would then be deleted against the user's wish, so the API server must confirm for every kind that none is
// left.
func finishOrphaning(v control.View, obj control.Object, p *control.Plan[control.Object]) {
	self, catalog := v.Subject().Ref(obj), v.Catalog()
	if dependents := dependentsOf(v, self); len(dependents) > 0 {
		waitFor(p, dependents, "to be orphaned")
		return
	}
	if silent := undiscoveredGroups(catalog); len(silent) > 0 {
		p.Why = fmt.Sprintf("cannot finish orphaning: it may have dependents in %s, whose APIService does not answer",
			strings.Join(silent, ", "))
		p.Warn("FailedOrphan", p.Why)
		return
	}
	checks := []control.Check{catalog.Current()}
	for _, kind := range dependentKinds(catalog.All(), self) {
		checks = append(checks, control.NoDependents(kind.Resource, self))
	}
	p.Add(v.Subject().RemoveFinalizer(obj, metav1.FinalizerOrphanDependents).Provided(checks...))
	p.Why = "its dependents are orphaned"
	for _, failure := range v.Failures() {
		p.Why = fmt.Sprintf("cannot finish orphaning: %s %s: %v", failure.Verb, failure.Target.Resource, failure.Err)
		p.Warn("FailedOrphan", p.Why)
	}
}

// metricsGroups store no objects. They are also the ones that are most often down.
var metricsGroups = sets.New("metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io")

// undiscoveredGroups returns the group versions that may hold objects of which the catalog knows nothing, sorted.
func undiscoveredGroups(catalog control.Catalog) (names []string) {
	for version := range catalog.Undiscovered {
		if !metricsGroups.Has(version.Group) {
			names = append(names, version.String())
		}
	}
	slices.Sort(names)
	return names
}

// finishForegroundDeletion removes the foregroundDeletion finalizer once no dependent blocks the owner. A kind that
// cannot be listed does not hold it up: dependents of that kind are still deleted, only later.
func finishForegroundDeletion(v control.View, obj control.Object, p *control.Plan[control.Object]) {
	self := v.Subject().Ref(obj)
	blockers := slices.DeleteFunc(dependentsOf(v, self), func(d dependent) bool { return !self.IsBlockedBy(d.Object) })
	if len(blockers) > 0 {
		waitFor(p, blockers, "to be deleted")
		breakCycles(v, obj, blockers, p)
		return
	}
	var checks []control.Check
	for _, kind := range dependentKinds(v.Catalog().All(), self) {
		checks = append(checks, control.NoBlockers(kind.Resource, self).IfAnswered())
	}
	p.Add(v.Subject().RemoveFinalizer(obj, metav1.FinalizerDeleteDependents).Provided(checks...))
	p.Why = "no dependent blocks its deletion"
}

func waitFor(p *control.Plan[control.Object], dependents []dependent, what string) {
	for _, d := range dependents {
		p.WaitFor(d.ref())
	}
	p.Why = fmt.Sprintf("dependents still %s: %d", what, len(dependents))
}

// breakCycles clears blockOwnerDeletion on dependents that in turn wait for obj, once they are its only blockers.
// Otherwise a cycle of owner references would never be deleted.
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
		if found && stateOf(waiter) == deletingDependents && kind.Ref(waiter).IsBlockedBy(obj) &&
			waiter.GetUID() == reference.UID {
			waiters.Insert(reference.UID)
			addWaiters(v, waiter, waiters)
		}
	}
}
