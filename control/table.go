package control

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// A table is the cache of one resource. It knows who read what, and wakes them when that changes.
// It calls readers, observers and fences with its lock held, so they must be quick and read no table.
type table struct {
	resource Resource
	log      *slog.Logger
	synced   chan struct{} // closed once the first full state is in
	direct   atomic.Bool   // filled inside the store's commits, so never behind
	// unknownFields is set once an object has had a field that its Go type lacks.
	unknownFields atomic.Bool
	// stale asks for a new list. It is nil unless the resource is polled.
	stale chan struct{}
	// refresh brings the table up to the server's present. A feed sets it before synced is closed.
	refresh func(context.Context) error

	mu        sync.Mutex
	objects   map[objectKey]Object
	revision  uint64
	changing  uint64             // the revision of the change that is being told, if that is known
	skipped   uint64             // the events up to this revision are already in, by a catch-up
	indexes   map[*index]buckets // each built when it is first asked
	readers   map[topic]map[*reader][]interest
	observers map[*observer]struct{}
	fences    map[objectKey][]*fence
	retired   bool // the resource is no longer served
}

// An observer hears of every change. Old is nil for a new object, and cur for a deleted one.
type observer struct{ changed func(old, cur Object) }

func newTable(resource Resource, log *slog.Logger) *table {
	return &table{
		resource:  resource,
		log:       log,
		synced:    make(chan struct{}),
		objects:   map[objectKey]Object{},
		indexes:   map[*index]buckets{},
		readers:   map[topic]map[*reader][]interest{},
		observers: map[*observer]struct{}{},
		fences:    map[objectKey][]*fence{},
	}
}

func (t *table) isSynced() bool {
	select {
	case <-t.synced:
		return true
	default:
		return false
	}
}

// Reset replaces all objects. Like Put and Remove, it is called in order of revision.
func (t *table) Reset(objects []Object, revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reset(objects, revision)
}

func (t *table) reset(objects []Object, revision uint64) {
	listed := make(map[objectKey]bool, len(objects))
	for _, obj := range objects {
		listed[keyOf(obj)] = true
		if old := t.objects[keyOf(obj)]; old == nil || !isSameVersion(old, obj) {
			t.change(keyOf(obj), obj)
		}
	}
	for key := range t.objects {
		if !listed[key] {
			t.change(key, nil)
		}
	}
	if revision < t.revision { // the cluster has been restored from a backup, and the awaited writes are lost
		t.dropFences()
	}
	t.revision = revision
	t.liftAllFences() // an object may have come and gone between two lists
	if !t.isSynced() {
		close(t.synced)
	}
}

// isSameVersion compares the objects themselves for an aggregated server that gives them no versions.
func isSameVersion(a, b Object) bool {
	if a.GetResourceVersion() == "" {
		return reflect.DeepEqual(a, b)
	}
	return a.GetResourceVersion() == b.GetResourceVersion() && a.GetUID() == b.GetUID()
}

func (t *table) Put(obj Object, revision uint64) { t.apply(keyOf(obj), obj, revision) }

func (t *table) Remove(obj Object, revision uint64) { t.apply(keyOf(obj), nil, revision) }

func (t *table) apply(key objectKey, obj Object, revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.skipped != 0 && revision <= t.skipped {
		return
	}
	t.revision, t.changing = max(t.revision, revision), revision
	t.change(key, obj)
	t.changing = 0
	t.liftFences(key)
}

// retire empties the table for good.
func (t *table) retire() {
	t.mu.Lock()
	t.retired = true
	t.mu.Unlock()
	t.Reset(nil, 0)
}

func (t *table) isRetired() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.retired
}

func (t *table) change(key objectKey, cur Object) {
	old := t.objects[key]
	if cur == nil {
		delete(t.objects, key)
	} else {
		t.objects[key] = cur
	}
	t.wake(topic{key: key}, old, cur)
	for index, filed := range t.indexes {
		t.refile(index, filed, old, cur)
	}
	for o := range t.observers {
		if old != nil || cur != nil {
			t.tell(o, old, cur)
		}
	}
}

func (t *table) tell(o *observer, old, cur Object) {
	defer t.logPanic("An observer", cmp.Or(cur, old))
	o.changed(old, cur)
}

func (t *table) valuesOf(index *index, obj Object) []string {
	defer t.logPanic("An index", obj)
	return index.values(obj)
}

// refile moves an object within an index, and wakes the readers of both where it was and where it is.
func (t *table) refile(index *index, filed buckets, old, cur Object) {
	var was, is []string
	if old != nil {
		was = t.valuesOf(index, old)
	}
	if cur != nil {
		is = t.valuesOf(index, cur)
		filed.put(is, cur)
	}
	for _, value := range was {
		if slices.Contains(is, value) {
			t.wake(topic{index: index, value: value}, old, cur)
		} else {
			filed.remove(value, keyOf(old))
			t.wake(topic{index: index, value: value}, old, nil)
		}
	}
	for _, value := range is {
		if !slices.Contains(was, value) {
			t.wake(topic{index: index, value: value}, nil, cur)
		}
	}
}

// peek returns an object, or nil, without subscribing.
func (t *table) peek(key objectKey) Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.objects[key]
}

// get reads and subscribes under one lock, so that no change falls between the two.
func (t *table) get(key objectKey, r *reader, matters func(old, cur Object) bool) Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribe(topic{key: key}, r, interest{matters: matters})
	return t.objects[key]
}

// find answers from the smallest of several topics, each of which covers all wanted objects.
func (t *table) find(candidates []topic, r *reader, wanted interest) []Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	smallest := slices.MinFunc(candidates, func(a, b topic) int { return len(t.bucket(a)) - len(t.bucket(b)) })
	bucket := t.bucket(smallest)
	t.subscribe(smallest, r, wanted)
	found := make([]Object, 0, len(bucket))
	for _, obj := range bucket {
		if wanted.covers(obj) {
			found = append(found, obj)
		}
	}
	return found
}

func (t *table) bucket(of topic) map[objectKey]Object {
	filed := t.indexes[of.index]
	if filed == nil {
		filed = buckets{}
		for _, obj := range t.objects {
			filed.put(t.valuesOf(of.index, obj), obj)
		}
		t.indexes[of.index] = filed
	}
	return filed[of.value]
}

// observe gives existing each present object, and changed all that happens afterwards.
func (t *table) observe(existing func(Object), changed func(old, cur Object)) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := &observer{func(_, obj Object) { existing(obj) }}
	for _, obj := range t.objects {
		t.tell(first, nil, obj)
	}
	o := &observer{changed}
	t.observers[o] = struct{}{}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.observers, o)
	}
}
