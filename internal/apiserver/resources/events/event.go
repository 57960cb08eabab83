package events

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// events are those of the core group under other field names, with stricter rules. Most errors name
// the core group's fields, as upstream's do.
var events = &registry.Version[*eventsv1.Event, *corev1.Event]{
	ToHub:   toCore,
	FromHub: fromCore,
	Fields: map[string]string{
		"regarding.apiVersion":      "involvedObject.apiVersion",
		"regarding.kind":            "involvedObject.kind",
		"regarding.namespace":       "involvedObject.namespace",
		"regarding.name":            "involvedObject.name",
		"regarding.uid":             "involvedObject.uid",
		"regarding.resourceVersion": "involvedObject.resourceVersion",
		"regarding.fieldPath":       "involvedObject.fieldPath",
		"reason":                    "reason",
		"reportingController":       "reportingComponent",
		"type":                      "type",
	},
	Validate:       check.Rules(validateReporter),
	ValidateCreate: check.Rules(validateNewEvent),
	ValidateUpdate: check.UpdateRules(validateEventUpdate),
}

func toCore(e *eventsv1.Event) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*corev1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Type: e.Type, Action: e.Action, Reason: e.Reason, Message: e.Note, InvolvedObject: e.Regarding, Related: e.Related,
		Source: e.DeprecatedSource, FirstTimestamp: e.DeprecatedFirstTimestamp,
		LastTimestamp: e.DeprecatedLastTimestamp, Count: e.DeprecatedCount,
	}
}

func fromCore(e *corev1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Type: e.Type, Action: e.Action, Reason: e.Reason, Note: e.Message, Regarding: e.InvolvedObject, Related: e.Related,
		DeprecatedSource: e.Source, DeprecatedFirstTimestamp: e.FirstTimestamp,
		DeprecatedLastTimestamp: e.LastTimestamp, DeprecatedCount: e.Count,
	}
}

func validateReporter(at check.Field, e *corev1.Event) {
	if !e.EventTime.IsZero() {
		at.Child("reportingController").Need(e.ReportingController, check.QualifiedName)
	}
}

func validateNewEvent(at check.Field, e *corev1.Event) {
	at.Child("metadata", "name").IsIfSet(e.Name, check.DNSSubdomain)
	at.Child("eventTime").Require(!e.EventTime.IsZero())
	at.Child("type").Must(e.Type == corev1.EventTypeNormal || e.Type == corev1.EventTypeWarning,
		e.Type, "must be Normal or Warning")
	check.IfSet(at.Child("series"), e.Series, validateSeries)
	const deprecated = "needs to be unset"
	at.Child("firstTimestamp").Must(e.FirstTimestamp.IsZero(), e.FirstTimestamp, deprecated)
	at.Child("lastTimestamp").Must(e.LastTimestamp.IsZero(), e.LastTimestamp, deprecated)
	at.Child("count").Must(e.Count == 0, e.Count, deprecated)
	at.Child("source").Must(e.Source == corev1.EventSource{}, e.Source, deprecated)
}

func validateSeries(at check.Field, series *corev1.EventSeries) {
	check.Min(at.Child("count"), series.Count, 2)
	at.Child("lastObservedTime").Require(!series.LastObservedTime.IsZero())
}

// validateEventUpdate lets only the series and the metadata change.
func validateEventUpdate(at check.Field, e, old *corev1.Event) {
	for at, name := range check.Each(at.Child("metadata", "finalizers"), e.Finalizers) {
		at.Must(registry.IsQualifiedFinalizer(name) || slices.Contains(old.Finalizers, name), name, "needs a domain")
	}
	if !equality.Semantic.DeepEqual(e.Series, old.Series) {
		check.IfSet(at.Child("series"), e.Series, validateSeries)
	}
	at.Child("eventTime").Must(e.EventTime.Truncate(time.Microsecond).Equal(old.EventTime.Truncate(time.Microsecond)),
		e.EventTime, "field is immutable")
	check.Immutable(at.Child("involvedObject"), e.InvolvedObject, old.InvolvedObject)
	check.Immutable(at.Child("related"), e.Related, old.Related)
	check.Immutable(at.Child("type"), e.Type, old.Type)
	check.Immutable(at.Child("action"), e.Action, old.Action)
	check.Immutable(at.Child("reason"), e.Reason, old.Reason)
	check.Immutable(at.Child("message"), e.Message, old.Message)
	check.Immutable(at.Child("reportingController"), e.ReportingController, old.ReportingController)
	check.Immutable(at.Child("reportingInstance"), e.ReportingInstance, old.ReportingInstance)
	check.Immutable(at.Child("source"), e.Source, old.Source)
	check.Immutable(at.Child("firstTimestamp"), e.FirstTimestamp, old.FirstTimestamp)
	check.Immutable(at.Child("lastTimestamp"), e.LastTimestamp, old.LastTimestamp)
	check.Immutable(at.Child("count"), e.Count, old.Count)
}
