package cache

import (
	"cmp"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Subscriber is what one object's latest reconcile has read. Only that object's worker may read through it or call
// Unsubscribe. Wake is called from any goroutine, with a table locked.
type Subscriber struct {
	// Wake is given the revision of the change, or 0 if that is not known.
	Wake          func(revision uint64)
	subscriptions []subscription
}

type subscription struct {
	table *Table
	topic Topic
}

// A Filter narrows a topic to the changes that can alter what a plan has read.
type Filter struct {
	Selector labels.Selector                   // nil for all objects
	Matters  func(old, cur object.Object) bool // nil for all updates
}

func (i Filter) covers(obj object.Object) bool {
	return obj != nil && (i.Selector == nil || i.Selector.Matches(labels.Set(obj.GetLabels())))
}

// Matters reports whether a change passes a filter.
func (t *Table) Matters(i Filter, old, cur object.Object) (touched bool) {
	touched = true // in case the filter panics
	defer t.logPanic("A filter", cmp.Or(cur, old))
	was, is := i.covers(old), i.covers(cur)
	if was && is {
		return i.Matters == nil || old.GetUID() != cur.GetUID() || i.Matters(old, cur)
	}
	return was || is
}

func (t *Table) subscribe(to Topic, r *Subscriber, wanted Filter) {
	if t.subscribers[to] == nil {
		t.subscribers[to] = map[*Subscriber][]Filter{}
	}
	if t.subscribers[to][r] == nil {
		r.subscriptions = append(r.subscriptions, subscription{t, to})
	}
	t.subscribers[to][r] = append(t.subscribers[to][r], wanted)
}

func (t *Table) wake(about Topic, old, cur object.Object) {
	for r, filters := range t.subscribers[about] {
		for _, i := range filters {
			if t.Matters(i, old, cur) {
				r.Wake(t.changeRevision)
				break
			}
		}
	}
}

// Unsubscribe ends all subscriptions. At the start of a reconcile that loses nothing, because the reconcile reads
// afresh.
func (r *Subscriber) Unsubscribe() {
	for _, s := range r.subscriptions {
		s.table.mu.Lock()
		delete(s.table.subscribers[s.topic], r)
		if len(s.table.subscribers[s.topic]) == 0 {
			delete(s.table.subscribers, s.topic)
		}
		s.table.mu.Unlock()
	}
	r.subscriptions = r.subscriptions[:0]
}
