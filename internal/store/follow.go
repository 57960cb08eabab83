package store

import "k8s.io/apimachinery/pkg/runtime"

// A Follower mirrors a built-in resource inside the process. It is handed the store's own objects,
// which it must not change, and is called inside commits, so it must be quick and must not write.
type Follower interface {
	// Reset gives the whole state: before any change, and after a gap whose net changes it has just been told.
	Reset(objects []runtime.Object, revision uint64)
	// Put gives an object that was created or updated.
	Put(obj runtime.Object, revision uint64)
	// Remove gives the last state of a deleted object.
	Remove(obj runtime.Object, revision uint64)
}

type follower struct{ Follower }

// Follow keeps f current until stop is called. A write returns only after every follower has seen it.
func (r *Resource) Follow(f Follower) (stop func()) {
	s := r.store
	s.committing.Lock()
	defer s.committing.Unlock()
	f.Reset(r.table.objects(), s.revision)
	entry := &follower{f}
	r.table.followers[entry] = struct{}{}
	return func() {
		s.committing.Lock()
		defer s.committing.Unlock()
		delete(r.table.followers, entry)
	}
}

func (t *table) tellFollowers(c *change) {
	for f := range t.followers {
		if cur := c.cur.objectOrNil(); cur != nil {
			f.Put(cur, c.revision)
		} else if old := c.old.objectOrNil(); old != nil { // deleted, or replaced by a value that does not decode
			f.Remove(old, c.revision)
		}
	}
}
