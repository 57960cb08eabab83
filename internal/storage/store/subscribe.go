package store

import (
	"github.com/setpoint/setpoint/internal/api/inprocess"
)

type subscriber struct{ inprocess.Subscriber }

// Subscribe gives sub the current objects, and then each change until stop is called. Sub is called inside the commit,
// with the store's own objects: it must be quick, must not write, and must not change them.
func (r *Resource) Subscribe(sub inprocess.Subscriber) (stop func()) {
	s := r.store
	s.committing.Lock()
	defer s.committing.Unlock()
	sub.Reset(r.table.objects(), s.revision)
	entry := &subscriber{sub}
	r.table.subscribers[entry] = struct{}{}
	return func() {
		s.committing.Lock()
		defer s.committing.Unlock()
		delete(r.table.subscribers, entry)
	}
}

func (t *table) notifySubscribers(c *change) {
	for sub := range t.subscribers {
		if cur := c.cur.objectOrNil(); cur != nil {
			sub.Put(cur, c.revision)
		} else if old := c.old.objectOrNil(); old != nil { // deleted, or replaced by a value that does not decode
			sub.Remove(old, c.revision)
		}
	}
}
