// Package garbagecollector decides what becomes of an object whose owners are deleted, and when an
// owner that waits for its dependents may go.
//
// There is no graph. Each object looks at its owners and deletes or frees itself (dependent.go), and
// an owner only watches that happen and then lifts its finalizer (owner.go).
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
	followOwners(v, obj, &p)
	switch stateOf(obj) {
	case orphaning:
		finishOrphaning(v, obj, &p)
	case cascading:
		finishCascading(v, obj, &p)
	default:
	}
	if len(p.Writes) > 0 {
		// The writes are conditional on this version, so for once any newer one is of interest.
		v.Subject().Get(v, obj.GetNamespace(), obj.GetName())
	}
	return p
}

// A state is what an owner means for its dependents.
type state int

const (
	present   state = iota // it keeps them, also while other finalizers hold it
	orphaning              // it is being deleted, and they are to stay
	cascading              // it is being deleted, and they are to go first
	absent                 // the cache does not have it
	unknown                // there is no telling, so it keeps them
)

func stateOf(obj control.Object) state {
	switch {
	case obj.GetDeletionTimestamp() == nil:
		return present
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return orphaning
	case slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return cascading
	}
	return present
}

func stateChanged(old, new control.Object) bool { return stateOf(old) != stateOf(new) }

func ownershipChanged(old, new control.Object) bool {
	return stateChanged(old, new) || !objectwalk.EqualValues(reflect.ValueOf(old.GetOwnerReferences()), reflect.ValueOf(new.GetOwnerReferences()))
}
