package cache

import (
	"slices"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// A fence holds an object's next reconcile back until the cache shows one of its writes. It has no time-out, because a
// plan that missed the write would repeat it.
type fence struct {
	// shown is asked with the written object as it is cached, or nil, and the table's revision.
	shown func(cached object.Object, revision uint64) bool
	lift  func()
}

// RaiseFence calls lift once, as soon as shown returns true, which may be at once. Shown is given the written object as
// it is cached, or nil, and the table's revision. Both are called with the table locked.
func (t *Table) RaiseFence(key object.Key, shown func(cached object.Object, revision uint64) bool, lift func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fences[key] = append(t.fences[key], &fence{shown, lift})
	t.liftFences(key)
	signal(t.stale)
}

func (t *Table) dropFences() {
	for _, fences := range t.fences {
		for _, f := range fences {
			f.lift()
		}
	}
	clear(t.fences)
}

func (t *Table) liftAllFences() {
	for key := range t.fences {
		t.liftFences(key)
	}
}

func (t *Table) liftFences(key object.Key) {
	standing := slices.DeleteFunc(t.fences[key], func(f *fence) bool {
		shown := t.retired || f.shown(t.objects[key], t.revision)
		if shown {
			f.lift()
		}
		return shown
	})
	if len(standing) == 0 {
		delete(t.fences, key)
	} else {
		t.fences[key] = standing
	}
}

func (t *Table) standingFences() (all []*fence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, fences := range t.fences {
		all = append(all, fences...)
	}
	return all
}
