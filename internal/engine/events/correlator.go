package events

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// These are client-go's rules and numbers. Its correlator is not used, because it takes more time than all the rest of
// an event's way into an embedded store, and more memory than the Event.
const (
	// So many events of one type may be written about an object at once, and then one per refill.
	eventBurst  = 25
	eventRefill = 5 * time.Minute
	// So many messages for one reason, with no pause of similarWindow, are combined into one Event.
	similarLimit  = 10
	similarWindow = 10 * time.Minute
	combined      = "(combined from similar events): "

	// Between one and two times so many objects are remembered, with their latest series.
	rememberedObjects = 2048
	rememberedSeries  = 64
)

// A correlator counts repeated events, combines similar ones, and rate-limits those about one object.
type correlator struct {
	recent, older map[eventSubject]*eventHistory
}

type eventSubject struct {
	kind, namespace, name string
	uid                   types.UID
	eventType             string
}

// An eventHistory is the events of one type about one object.
type eventHistory struct {
	// refilledAt is when the token bucket is full again. Each event that is written moves it on by one refill.
	refilledAt time.Time
	series     []eventSeries // the latest last
}

// An eventSeries is the repeats that one Event object counts.
type eventSeries struct {
	reason, fieldPath, message string
	serial                     int64 // in its name
	first, last                time.Time
	count                      int32
}

// correlate returns the series that an event belongs to, its message there, and whether to write it.
func (c *correlator) correlate(e *pendingEvent) (series eventSeries, message string, wanted bool) {
	h := c.historyOf(eventSubject{e.About.Resource.Kind, e.About.Namespace, e.About.Name, e.About.UID, e.Type})
	key, message := eventSeries{reason: e.Reason, fieldPath: e.FieldPath, message: e.Message}, e.Message
	if h.hasManySimilar(e) {
		key, message = eventSeries{reason: e.Reason, message: combined}, combined+e.Message
	}
	i := slices.IndexFunc(h.series, func(s eventSeries) bool {
		return s.reason == key.reason && s.fieldPath == key.fieldPath && s.message == key.message
	})
	series = key
	switch {
	case i >= 0:
		series = h.series[i]
		h.series = slices.Delete(h.series, i, i+1)
	case len(h.series) == rememberedSeries:
		h.series = slices.Delete(h.series, 0, 1)
		fallthrough
	default:
		series.serial, series.first = e.serial, e.at
	}
	series.last, series.count = e.at, series.count+1
	h.series = append(h.series, series)

	if h.refilledAt.Before(e.at) {
		h.refilledAt = e.at
	}
	wanted = h.refilledAt.Sub(e.at) <= (eventBurst-1)*eventRefill
	if wanted {
		h.refilledAt = h.refilledAt.Add(eventRefill)
	}
	return series, message, wanted
}

// hasManySimilar reports whether an event's message is new, and one too many in a run for its reason.
func (h *eventHistory) hasManySimilar(e *pendingEvent) bool {
	if len(h.series) < similarLimit-1 {
		return false
	}
	var messages []string
	later := e.at
	for _, s := range slices.Backward(h.series) {
		if s.reason != e.Reason {
			continue
		}
		if later.Sub(s.last) > similarWindow {
			break
		}
		later = s.last
		if s.message != combined && !slices.Contains(messages, s.message) {
			messages = append(messages, s.message)
		}
	}
	return len(messages) >= similarLimit-1 && !slices.Contains(messages, e.Message)
}

func (c *correlator) historyOf(subject eventSubject) *eventHistory {
	h := c.recent[subject]
	if h != nil {
		return h
	}
	h = c.older[subject]
	if h == nil {
		h = &eventHistory{}
	}
	if c.recent == nil || len(c.recent) == rememberedObjects {
		c.older, c.recent = c.recent, map[eventSubject]*eventHistory{}
	}
	c.recent[subject] = h
	return h
}
