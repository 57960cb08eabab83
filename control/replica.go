package control

import (
	"github.com/setpoint/setpoint/internal/engine"
)

// A ReplicaState is what has become of a replica that still exists.
type ReplicaState = engine.ReplicaState

// The states of a replica.
const (
	// ReplicaRunning has not ended, and may be yet to start.
	ReplicaRunning ReplicaState = engine.ReplicaRunning
	// ReplicaFailed has stopped, though it was meant to run on.
	ReplicaFailed ReplicaState = engine.ReplicaFailed
	// ReplicaDone has done its work, and is no loss even if it is deleted next.
	ReplicaDone ReplicaState = engine.ReplicaDone
)

// CreateReplica is Create for a child that can fail without going away, such as a Pod. The slot names the place that
// the child fills, such as a node or an ordinal. Interchangeable children share a slot.
func (k Kind[T]) CreateReplica(obj T, slot string, state func(T) ReplicaState) Write {
	w := k.Create(obj)
	w.details.Replica = &engine.Replica{Slot: slot, State: func(obj Object) ReplicaState { return state(obj.(T)) }}
	return w
}

// A CreateBackOff describes the planned object's new children of one kind that were deleted, were released or failed.
// The runtime leaves out one create of a slot for each replacement that has to wait there, and plans again when it is
// due. A change of the object's generation ends the back-off, since it may be the cure. The fields are:
//
//	Waiting    map[string]int the replacements that are not yet due, by slot
//	Repeated   int            the children, present or missing, that follow two or more losses in a row
//	Message    string         a sentence, while the losses persist
//	Failed     Object         the last child of a persistent series, if it failed and was not just removed
//	LastCreate time.Time      when the latest child was created, if that was lately
type CreateBackOff = engine.CreateBackOff

// CreateBackOff returns how creates of the kind are slowed. Call it after reading the children, so that it covers all
// losses that the plan has seen.
func (k Kind[T]) CreateBackOff(v View) CreateBackOff { return v.reconcile.CreateBackOff(k.Resource) }
