package trace

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Component is the source of the Events that report alarms.
const Component = "setpoint-trace"

// UntilAnnotation on the Event of an alarm holds the time, in RFC 3339, at which the alarm ends unless it is raised
// again.
const UntilAnnotation = Group + "/until"

// StillHolds reports whether an Event reports an alarm that has not ended yet.
func StillHolds(event *corev1.Event, now time.Time) bool {
	until, err := time.Parse(time.RFC3339, event.Annotations[UntilAnnotation])
	return err == nil && now.Before(until)
}

// The reasons of an alarm's Event: two writers keep undoing each other's change of a field, or one writer keeps
// changing an object with no outside cause.
const (
	Fight = "FieldFight"
	Loop  = "WriteLoop"
)
