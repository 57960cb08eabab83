package store

import "sync"

// A watcherSet finds the watchers that a change may concern, without visiting those that
// selected another value of the indexed field.
type watcherSet struct {
	index  *FieldIndex
	groups map[watcherGroup]map[*watcher]struct{}
}

// A watcherGroup is the watchers of one value of the indexed field. The zero group is all others.
type watcherGroup struct {
	indexed bool
	value   string
}

func (s *watcherSet) groupOf(w *watcher) watcherGroup {
	if s.index == nil || w.wanted.Field == nil {
		return watcherGroup{}
	}
	value, indexed := w.wanted.Field.RequiresExactMatch(s.index.Field)
	return watcherGroup{indexed, value}
}

func (s *watcherSet) add(w *watcher) {
	if s.groups == nil {
		s.groups = map[watcherGroup]map[*watcher]struct{}{}
	}
	group := s.groupOf(w)
	if s.groups[group] == nil {
		s.groups[group] = map[*watcher]struct{}{}
	}
	s.groups[group][w] = struct{}{}
}

func (s *watcherSet) remove(w *watcher) {
	group := s.groupOf(w)
	delete(s.groups[group], w)
	if len(s.groups[group]) == 0 {
		delete(s.groups, group)
	}
}

func (s *watcherSet) offer(c *change) {
	var offered watcherGroup
	s.offerTo(offered, c)
	if s.index == nil {
		return
	}
	for _, rec := range [...]*record{c.old, c.cur} {
		if rec == nil {
			continue
		}
		if group := (watcherGroup{true, s.index.Value(rec.object)}); group != offered {
			s.offerTo(group, c)
			offered = group
		}
	}
}

func (s *watcherSet) offerTo(group watcherGroup, c *change) {
	for w := range s.groups[group] {
		if w.keys.contains(c.key) && !w.push(c) {
			w.stop() // the client resumes from the last event that it read, or lists again
		}
	}
}

// A queue holds the changes that a watcher has yet to send.
type queue struct {
	limit          int
	nonEmpty       chan struct{}
	progressWanted chan struct{}

	mu      sync.Mutex
	changes []*change
	bytes   int
}

func newQueue(limit int) queue {
	return queue{limit: limit, nonEmpty: make(chan struct{}, 1), progressWanted: make(chan struct{}, 1)}
}

// push reports whether there was room.
func (q *queue) push(c *change) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.changes) == q.limit || q.bytes > historyBytes {
		return false
	}
	q.changes = append(q.changes, c)
	q.bytes += c.old.size()
	signal(q.nonEmpty)
	return true
}

func (q *queue) drain() []*change {
	q.mu.Lock()
	defer q.mu.Unlock()
	changes := q.changes
	q.changes, q.bytes = nil, 0
	return changes
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
