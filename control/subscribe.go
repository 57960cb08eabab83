package control

import (
	"cmp"

	"k8s.io/apimachinery/pkg/labels"
)

// A reader is the questions of one object's latest pass. Only that object's worker uses it.
type reader struct {
	wake  func(revision uint64)
	asked []subscription
}

type subscription struct {
	table *table
	topic topic
}

// An interest narrows a topic to the changes that can alter an answer.
type interest struct {
	selector labels.Selector            // nil for all objects
	matters  func(old, cur Object) bool // nil for all updates
}

func (i interest) covers(obj Object) bool {
	return obj != nil && (i.selector == nil || i.selector.Matches(labels.Set(obj.GetLabels())))
}

// touches reports whether a change is of interest.
func (t *table) touches(i interest, old, cur Object) (touched bool) {
	touched = true // if there is no telling
	defer t.logPanic("A filter", cmp.Or(cur, old))
	was, is := i.covers(old), i.covers(cur)
	if was && is {
		return i.matters == nil || old.GetUID() != cur.GetUID() || i.matters(old, cur)
	}
	return was || is
}

func (t *table) subscribe(to topic, r *reader, wanted interest) {
	if t.readers[to] == nil {
		t.readers[to] = map[*reader][]interest{}
	}
	if t.readers[to][r] == nil {
		r.asked = append(r.asked, subscription{t, to})
	}
	t.readers[to][r] = append(t.readers[to][r], wanted)
}

func (t *table) wake(about topic, old, cur Object) {
	for r, interests := range t.readers[about] {
		for _, i := range interests {
			if t.touches(i, old, cur) {
				r.wake(t.changing)
				break
			}
		}
	}
}

// forget ends all subscriptions. Before a pass that loses nothing, because the pass reads afresh.
func (r *reader) forget() {
	for _, s := range r.asked {
		s.table.mu.Lock()
		delete(s.table.readers[s.topic], r)
		if len(s.table.readers[s.topic]) == 0 {
			delete(s.table.readers, s.topic)
		}
		s.table.mu.Unlock()
	}
	r.asked = r.asked[:0]
}
