package core

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var events = &registry.Kind[*corev1.Event]{
	Resource:        "events",
	PlainFinalizers: true,
	FastPath:        true,
	ShortNames:      []string{"ev"},
	// An event is named after its object, whose name may be anything that fits in a URL.
	ValidName:          func(name string, _ bool) []string { return content.IsPathSegmentName(name) },
	Validate:           check.Rules(validateEvent),
	ValidateInVersion:  check.Rules(validateReporter),
	CreateOnUpdate:     true,
	DefaultPropagation: rest.Unsupported,
	TTL:                time.Hour,
	Fields:             eventFields,
	Columns:            eventColumns,
}

// validateEvent asks more of events with an eventTime, which only newer clients set.
func validateEvent(at check.Field, e *corev1.Event) {
	about := e.InvolvedObject.Namespace
	inPlace := func(ok bool) {
		at.Child("involvedObject", "namespace").Must(ok, about, "does not match event.namespace")
	}
	if e.EventTime.IsZero() {
		inPlace(about == e.Namespace || about == "" && e.Namespace == metav1.NamespaceDefault)
		return
	}
	inPlace(about != "" || e.Namespace == metav1.NamespaceDefault || e.Namespace == metav1.NamespaceSystem)
	at.Child("reportingInstance").Need(e.ReportingInstance, check.MaxLength(128))
	at.Child("action").Need(e.Action, check.MaxLength(128))
	at.Child("reason").Need(e.Reason, check.MaxLength(128))
	at.Child("message").Is(e.Message, check.MaxLength(1024))
}

func validateReporter(at check.Field, e *corev1.Event) {
	if !e.EventTime.IsZero() {
		at.Child("reportingComponent").Need(e.ReportingController, check.QualifiedName)
	}
}
