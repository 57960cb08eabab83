package store

import (
	"github.com/setpoint/setpoint/internal/api/inprocess"
)

type subscriber struct{ inprocess.Subscriber }

// Subscribe keeps f current until stop is called. A write returns only after every subscriber has seen it.
func (r *Resource) Subscribe(f inprocess.Subscriber) (stop func()) {
	s := r.store
	s.committing.Lock()
	defer s.committing.Unlock()
	f.Reset(r.table.objects(), s.revision)
	entry := &subscriber{f}
	r.table.subscribers[entry] = struct{}{}
	return func() {
		s.committing.Lock()
		defer s.committing.Unlock()
		delete(r.table.subscribers, entry)
	}
}

func (t *table) notifySubscribers(c *change) {
	for f := range t.subscribers {
		if cur := c.cur.objectOrNil(); cur != nil {
			f.Put(cur, c.revision)
		} else if old := c.old.objectOrNil(); old != nil { // deleted, or replaced by a value that does not decode
			f.Remove(old, c.revision)
		}
	}
}
