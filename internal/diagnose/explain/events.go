package explain

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

var events = control.Namespaced[*corev1.Event](corev1.SchemeGroupVersion, "events")

// latestEvent returns the newest Event about an object for which wanted is true, or nil. The first few calls ask for
// that object's Events only. Later ones share one list for the namespace.
func (a *analysis) latestEvent(about control.Object, eventType string, wanted func(*corev1.Event) bool) *corev1.Event {
	selected := fields.OneTermEqualSelector("type", eventType)
	a.eventQueries++
	if a.eventQueries <= maxSingleGets {
		selected = fields.AndSelectors(selected, fields.OneTermEqualSelector("involvedObject.uid", string(about.GetUID())))
	}
	return a.latestAmong(about, about.GetNamespace(), selected, wanted)
}

func (a *analysis) latestAmong(
	about control.Object, namespace string, selected fields.Selector, wanted func(*corev1.Event) bool,
) (latest *corev1.Event) {
	found := a.listFor(query{
		Collection: reader.Collection{Resource: events.Resource, Namespace: namespace},
		fields:     selected.String(),
	})
	if found.err != nil {
		a.noteFailedRead(describe("list", found.Collection), found.err)
	}
	for _, obj := range found.byIndex(indexKey{about: about.GetUID()}) {
		if e := obj.(*corev1.Event); wanted(e) && (latest == nil || !lastSeen(e).Before(lastSeen(latest))) {
			latest = e
		}
	}
	return latest
}

func (a *analysis) latestWarning(about control.Object, reasons ...string) *corev1.Event {
	return a.latestEvent(about, corev1.EventTypeWarning, func(e *corev1.Event) bool {
		return slices.Contains(reasons, e.Reason)
	})
}

func lastSeen(e *corev1.Event) time.Time {
	times := []time.Time{e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time}
	if e.Series != nil {
		times = append(times, e.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

var alarms = fields.OneTermEqualSelector("reportingComponent", trace.Component)

// prefetchAlarms lists the Events about field fights and write loops once, which spares a survey one request for each
// namespace.
func (a *analysis) prefetchAlarms(namespace string) {
	a.listFor(query{Collection: reader.Collection{Resource: events.Resource, Namespace: namespace}, fields: alarms.String()})
}

// addWriteConflicts adds a field fight or a write loop that Setpoint's API server has recently reported for the object.
func (a *analysis) addWriteConflicts(f *Finding, obj control.Object) {
	namespace := obj.GetNamespace()
	if namespace == "" {
		// For a Node that is only waited for, this is not relevant, and would need one more permission.
		if f.Kind == "Node" && a.awaited.Has(obj.GetUID()) {
			return
		}
		namespace = corev1.NamespaceDefault
	}
	alarm := a.latestAmong(obj, namespace, alarms, func(e *corev1.Event) bool { return trace.StillHolds(e, a.now) })
	switch {
	case alarm == nil:
		return
	case f.Cause != "":
		f.addNote("%s", alarm.Message)
		return
	case !f.State.isWorseThan(Unknown):
		f.Summary = alarm.Message
	default:
		f.Summary += "; " + alarm.Message
	}
	if alarm.Reason == trace.Fight {
		f.setCause(FieldFight, alarm.FirstTimestamp.Time,
			"Leave the field to one of the two: take it out of the other's manifest or code.")
	} else {
		f.setCause(WriteLoop, alarm.FirstTimestamp.Time,
			"Have that writer compare before it writes, and keep clocks and counters out of what it writes.")
	}
}
