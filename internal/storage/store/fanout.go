package store

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/selection"
)

// A watcherSet indexes a table's watchers, so that a change is offered only to those that it may concern, and not to
// those that have selected another name, node, label or namespace.
//
// Store.mu guards it. Each watcher is in exactly one group. A group may be offered changes that a watcher does not
// want, since the watcher applies its whole selector later, but it is never spared one that the watcher wants.
type watcherSet struct {
	index  *FieldIndex
	groups map[watcherGroup]map[*watcher]struct{}
	labels map[string]int // how many watchers are grouped by each
}

// A watcherGroup identifies the watchers that require one key, key prefix, field value or label value. The zero group
// has all others.
type watcherGroup struct {
	by           criterion
	label, value string
}

type criterion int

const (
	_ criterion = iota
	byKey
	byField
	byLabel
)

func (s *watcherSet) groupOf(w *watcher, prefix string) watcherGroup {
	if !w.keys.recursive {
		return watcherGroup{by: byKey, value: w.keys.key}
	}
	if s.index != nil && w.wanted.Field != nil {
		if value, indexed := w.wanted.Field.RequiresExactMatch(s.index.Field); indexed {
			return watcherGroup{by: byField, value: value}
		}
	}
	if w.resource.keepsDecoded && w.wanted.Label != nil {
		requirements, _ := w.wanted.Label.Requirements()
		for _, r := range requirements {
			if op, values := r.Operator(), r.ValuesUnsorted(); len(values) == 1 &&
				(op == selection.Equals || op == selection.DoubleEquals || op == selection.In) {
				return watcherGroup{byLabel, r.Key(), values[0]}
			}
		}
	}
	if w.keys.key != prefix {
		return watcherGroup{by: byKey, value: w.keys.key} // a namespace
	}
	return watcherGroup{}
}

func (s *watcherSet) add(w *watcher, prefix string) {
	if s.groups == nil {
		s.groups, s.labels = map[watcherGroup]map[*watcher]struct{}{}, map[string]int{}
	}
	w.group = s.groupOf(w, prefix)
	if s.groups[w.group] == nil {
		s.groups[w.group] = map[*watcher]struct{}{}
	}
	s.groups[w.group][w] = struct{}{}
	if w.group.by == byLabel {
		s.labels[w.group.label]++
	}
}

func (s *watcherSet) remove(w *watcher) {
	if _, member := s.groups[w.group][w]; !member {
		return
	}
	delete(s.groups[w.group], w)
	if len(s.groups[w.group]) == 0 {
		delete(s.groups, w.group)
	}
	if w.group.by == byLabel {
		s.labels[w.group.label]--
		if s.labels[w.group.label] == 0 {
			delete(s.labels, w.group.label)
		}
	}
}

func (s *watcherSet) offer(c *change) {
	if len(s.groups) == 0 {
		return
	}
	n := &watchEvent{change: c}
	s.offerTo(watcherGroup{}, n)
	s.offerTo(watcherGroup{by: byKey, value: c.key}, n)
	for key := c.key; strings.LastIndexByte(key, '/') > 0; {
		key = key[:strings.LastIndexByte(key, '/')]
		s.offerTo(watcherGroup{by: byKey, value: c.key[:len(key)+1]}, n)
	}
	if s.index != nil {
		s.offerToOldAndNew(n, func(rec *record) watcherGroup {
			return watcherGroup{by: byField, value: s.index.Value(rec.object)}
		})
	}
	for label := range s.labels {
		s.offerToOldAndNew(n, func(rec *record) watcherGroup {
			return watcherGroup{byLabel, label, rec.object.(metav1.Object).GetLabels()[label]}
		})
	}
}

// offerToOldAndNew offers a change to the group of its old state and to that of its new one.
func (s *watcherSet) offerToOldAndNew(n *watchEvent, groupOf func(*record) watcherGroup) {
	var offered watcherGroup
	for _, rec := range [...]*record{n.old, n.cur} {
		if rec.objectOrNil() == nil {
			continue
		}
		if group := groupOf(rec); group != offered {
			s.offerTo(group, n)
			offered = group
		}
	}
}

func (s *watcherSet) offerTo(group watcherGroup, n *watchEvent) {
	fanOut := s.groups[group]
	for w := range fanOut {
		if w.keys.contains(n.key) && !w.push(n, len(fanOut)) {
			w.stop() // the client resumes from the last event that it read, or lists again
		}
	}
}
