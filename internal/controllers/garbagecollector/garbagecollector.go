// Package garbagecollector implements the garbage collector, which deletes or orphans the dependents of deleted owners.
//
// Unlike upstream's, it keeps no graph. The reconcile of a dependent looks at its owners, and deletes it or removes
// their references (dependent.go). The reconcile of an owner only waits for that, and then removes the owner's
// finalizer (owner.go).
package garbagecollector

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// Controller carries out background, foreground and orphan deletion for every kind.
var Controller = control.Controller[control.Object]{
	Identity: control.Identity{Name: "garbagecollector", Component: "garbage-collector-controller"},
	For:      control.AnyKind.Only(ownershipChanged),
	Uses:     []control.Access{control.AnyKind.Read(control.Patch, control.Delete)},
	When: func(obj control.Object) bool {
		return len(obj.GetOwnerReferences()) > 0 || stateOf(obj) != present
	},
	Plan: plan,
}

func plan(v control.View, obj control.Object) (p control.Plan[control.Object]) {
	checkOwners(v, obj, &p)
	switch stateOf(obj) {
	case orphaning:
		finishOrphaning(v, obj, &p)
	case deletingDependents:
		finishForegroundDeletion(v, obj, &p)
	default:
	}
	if len(p.Writes) > 0 {
		// The writes are conditional on this version. Reading the object without the filter on ownership makes any
		// newer version cause another reconcile.
		v.Subject().Get(v, obj.GetNamespace(), obj.GetName())
	}
	return p
}

// A state is what an owner means for its dependents.
type state int

const (
	present            state = iota // it keeps its dependents, also while it is terminating for other finalizers
	orphaning                       // it is being deleted, and they are to stay
	deletingDependents              // it is being deleted, and they are to go first
	absent                          // it is not in the cache
	unknown                         // its kind cannot be read, so it keeps its dependents
)

func stateOf(obj control.Object) state {
	switch {
	case obj.GetDeletionTimestamp() == nil:
		return present
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return orphaning
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return deletingDependents
	}
	return present
}

func stateChanged(old, new control.Object) bool { return stateOf(old) != stateOf(new) }

func ownershipChanged(old, new control.Object) bool {
	return stateChanged(old, new) ||
		!objectwalk.EqualValues(reflect.ValueOf(old.GetOwnerReferences()), reflect.ValueOf(new.GetOwnerReferences()))
}
