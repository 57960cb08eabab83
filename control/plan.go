package control

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/events"
)

// A Plan is what one reconcile should do to bring an object closer to its spec. The zero Plan does nothing.
type Plan[T Object] struct {
	// Writes are sent in no order, and some may fail while others succeed.
	Writes []Write
	// Status is an otherwise empty T that holds the wanted status, or nil to leave it. It is written
	// only if it differs. The runtime sets observedGeneration, and the condition times that are zero.
	Status T
	// Events are about the planned object. Each is recorded once, however many plans in a row repeat it.
	Events []Event
	// Waiting lists the objects that must change before this one is as its spec asks. It is only for reports.
	Waiting []Ref
	// Why says in a few words how things stand, for logs and traces.
	Why string
	// Memory is what the next plan can [Recall]. The zero value forgets.
	Memory Memory
}

// Add appends writes.
func (p *Plan[T]) Add(writes ...Write) { p.Writes = append(p.Writes, writes...) }

// WaitFor appends to Waiting.
func (p *Plan[T]) WaitFor(refs ...Ref) { p.Waiting = append(p.Waiting, refs...) }

// Note appends a Normal event.
func (p *Plan[T]) Note(reason, message string) { p.Events = append(p.Events, Normal(reason, message)) }

// Warn appends a Warning event.
func (p *Plan[T]) Warn(reason, message string) { p.Events = append(p.Events, Warning(reason, message)) }

func (p Plan[T]) untyped() engine.Plan {
	writes := make([]engine.Write, len(p.Writes))
	for i, w := range p.Writes {
		writes[i] = w.untyped()
	}
	return engine.Plan{
		Writes: writes, Status: p.Status, Events: p.Events, Waiting: p.Waiting, Why: p.Why, Memory: p.Memory.memory,
	}
}

// Condition returns a condition for a Plan's Status. The runtime adds its time and generation.
func Condition(conditionType string, holds bool, reason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message}
}

// An Event is something that `kubectl describe` should show. Get one from [Normal] or [Warning]. Its fields are:
//
//	Type, Reason, Message string
//	About                 Ref    the object that it concerns; the default is the planned one
//	FieldPath             string optionally a part of that object, as in "spec.containers{web}"
//
// Events are written in the background and are rate-limited as client-go's are, so one can be lost.
type Event = events.Event

// Normal returns an event about the ordinary course of things.
func Normal(reason, message string) Event {
	return Event{Type: corev1.EventTypeNormal, Reason: reason, Message: message}
}

// Warning returns an event about a problem.
func Warning(reason, message string) Event {
	return Event{Type: corev1.EventTypeWarning, Reason: reason, Message: message}
}

// In the message of a write's event, these stand for what only the runtime knows.
const (
	// TargetName is the name of the written object, also a generated one.
	TargetName = engine.TargetName
	// Cause is the error with which the write failed.
	Cause = engine.Cause
)

// A Memory is a note from one reconcile of an object to the next, for what the API has no field for, such as a
// back-off. A restart or a change of leader loses it, and a later object of the same name does not inherit it.
type Memory struct{ memory engine.Memory }

// Remember makes a Memory, to put into a Plan. The note must not be changed afterwards.
func Remember[M any](note M) Memory { return Memory{engine.Memory{Note: note}} }

// Recall returns the note of the object's latest plan, whether or not that plan's writes were made.
func Recall[M any](v View) (note M, found bool) {
	note, found = v.reconcile.Memory.Note.(M)
	return note, found
}
