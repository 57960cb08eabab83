package core

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var eventFields = map[string]func(*corev1.Event) string{
	"involvedObject.apiVersion":      func(e *corev1.Event) string { return e.InvolvedObject.APIVersion },
	"involvedObject.kind":            func(e *corev1.Event) string { return e.InvolvedObject.Kind },
	"involvedObject.namespace":       func(e *corev1.Event) string { return e.InvolvedObject.Namespace },
	"involvedObject.name":            func(e *corev1.Event) string { return e.InvolvedObject.Name },
	"involvedObject.uid":             func(e *corev1.Event) string { return string(e.InvolvedObject.UID) },
	"involvedObject.resourceVersion": func(e *corev1.Event) string { return e.InvolvedObject.ResourceVersion },
	"involvedObject.fieldPath":       func(e *corev1.Event) string { return e.InvolvedObject.FieldPath },
	"reason":                         func(e *corev1.Event) string { return e.Reason },
	"reportingComponent":             func(e *corev1.Event) string { return e.ReportingController },
	"source":                         eventComponent,
	"type":                           func(e *corev1.Event) string { return e.Type },
}

var eventColumns = []registry.Column[*corev1.Event]{
	registry.Text("Last Seen", "The time since it last happened.", lastSeen),
	registry.Text("Type", "Normal or Warning.", eventFields["type"]),
	registry.Text("Reason", "What happened, in a word.", eventFields["reason"]),
	registry.Text("Object", "What it happened to.", func(e *corev1.Event) string {
		return joinIfSet(strings.ToLower(e.InvolvedObject.Kind), "/", e.InvolvedObject.Name)
	}),
	registry.Text("Subobject", "The part of the object.", eventFields["involvedObject.fieldPath"]).Wide(),
	registry.Text("Source", "Who reported it.", func(e *corev1.Event) string {
		return joinIfSet(eventComponent(e), ", ", cmp.Or(e.Source.Host, e.ReportingInstance))
	}).Wide(),
	registry.Text("Message", "What happened.", func(e *corev1.Event) string { return strings.TrimSpace(e.Message) }),
	registry.Text("First Seen", "The time since it first happened.", firstSeen).Wide(),
	registry.Number("Count", "How often it happened.", func(e *corev1.Event) int32 {
		if e.Series != nil {
			return e.Series.Count
		}
		return cmp.Or(e.Count, 1)
	}).Typed("string").Wide(),
	registry.Name[*corev1.Event]().Wide(),
}

func eventComponent(e *corev1.Event) string { return cmp.Or(e.Source.Component, e.ReportingController) }

func joinIfSet(first, separator, second string) string {
	if second == "" {
		return first
	}
	return first + separator + second
}

func firstSeen(e *corev1.Event) string {
	if e.FirstTimestamp.IsZero() {
		return registry.Since(e.EventTime.Time)
	}
	return registry.Since(e.FirstTimestamp.Time)
}

func lastSeen(e *corev1.Event) string {
	switch {
	case e.Series != nil:
		return registry.Since(e.Series.LastObservedTime.Time)
	case e.LastTimestamp.IsZero():
		return firstSeen(e)
	default:
		return registry.Since(e.LastTimestamp.Time)
	}
}
