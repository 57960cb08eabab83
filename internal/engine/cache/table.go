package cache

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Table is the cache of one resource, in one namespace or in all. It is safe for concurrent use.
//
// Its invariants are:
//
//   - Objects are never changed, only replaced, so readers share them without copying.
//   - A read and its subscription happen under one lock, so no change falls between the two.
//   - Each index that has been asked for holds exactly the table's objects.
//   - A fence that still stands is about a write that the table does not show.
//
// mu guards the fields below it. The table calls subscribers, filters, indexes, observers and fences while it holds mu,
// so these must be quick, and must not use any table. A method that uses these fields without taking mu is called with it held.
type Table struct {
	namespace string // "" for all
	resource  object.Resource
	log       *slog.Logger
	synced    chan struct{} // closed once the first full state is in
	inProcess atomic.Bool   // filled inside the store's commits, so never behind
	// unknownFields is set once an object has had a field that its Go type lacks.
	unknownFields atomic.Bool
	// stale asks for a new list. It is nil unless the resource is polled.
	stale chan struct{}
	// refresh brings the table up to date with the server. A feed sets it before synced is closed.
	refresh func(context.Context) error

	mu             sync.Mutex
	objects        map[object.Key]object.Object
	revision       uint64
	changeRevision uint64             // the revision of the change that is being announced, if that is known
	caughtUpTo     uint64             // the events up to this revision are already in, by a catch-up
	indexes        map[*Index]buckets // each built when it is first asked
	subscribers    map[Topic]map[*Subscriber][]Filter
	observers      map[*observer]struct{}
	fences         map[object.Key][]*fence
	retired        bool // the resource is no longer served
}

// An observer is called for every change. Old is nil for a new object, and cur for a deleted one.
type observer struct {
	changed func(old, cur object.Object, revision uint64)
}

func newTable(resource object.Resource, log *slog.Logger) *Table {
	return &Table{
		resource:    resource,
		log:         log,
		synced:      make(chan struct{}),
		objects:     map[object.Key]object.Object{},
		indexes:     map[*Index]buckets{},
		subscribers: map[Topic]map[*Subscriber][]Filter{},
		observers:   map[*observer]struct{}{},
		fences:      map[object.Key][]*fence{},
	}
}

// Resource returns what the table holds.
func (t *Table) Resource() object.Resource { return t.resource }

func (t *Table) collection() apiclient.Collection {
	return apiclient.Collection{Resource: t.resource, Namespace: t.namespace}
}

// Synced is closed once the table has its first full state.
func (t *Table) Synced() <-chan struct{} { return t.synced }

// IsSynced reports whether Synced is closed.
func (t *Table) IsSynced() bool {
	select {
	case <-t.synced:
		return true
	default:
		return false
	}
}

// IsCurrent reports whether the table is filled inside the store's commits, so that it is never behind the server.
func (t *Table) IsCurrent() bool { return t.inProcess.Load() }

// HasUnknownFields reports whether any object has had a field that its Go type lacks.
func (t *Table) HasUnknownFields() bool { return t.unknownFields.Load() }

// RequestList has a polled table listed again soon. It does nothing for any other.
func (t *Table) RequestList() { signal(t.stale) }

// replace replaces all objects. Like put and remove, it is called in order of revision.
func (t *Table) replace(objects []object.Object, revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replaceLocked(objects, revision)
}

func (t *Table) replaceLocked(objects []object.Object, revision uint64) {
	listed := make(map[object.Key]bool, len(objects))
	for _, obj := range objects {
		listed[object.KeyOf(obj)] = true
		if old := t.objects[object.KeyOf(obj)]; old == nil || !isSameVersion(old, obj) {
			t.change(object.KeyOf(obj), obj)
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
	if !t.IsSynced() {
		close(t.synced)
	}
}

// isSameVersion compares the objects themselves for an aggregated server that gives them no versions.
func isSameVersion(a, b object.Object) bool {
	if a.GetResourceVersion() == "" {
		return reflect.DeepEqual(a, b)
	}
	return a.GetResourceVersion() == b.GetResourceVersion() && a.GetUID() == b.GetUID()
}

func (t *Table) put(obj object.Object, revision uint64) { t.apply(object.KeyOf(obj), obj, revision) }

func (t *Table) remove(obj object.Object, revision uint64) { t.apply(object.KeyOf(obj), nil, revision) }

func (t *Table) apply(key object.Key, obj object.Object, revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.caughtUpTo != 0 && revision <= t.caughtUpTo {
		return
	}
	t.revision, t.changeRevision = max(t.revision, revision), revision
	t.change(key, obj)
	t.changeRevision = 0
	t.liftFences(key)
}

// retire empties the table for good.
func (t *Table) retire() {
	t.mu.Lock()
	t.retired = true
	t.mu.Unlock()
	t.replace(nil, 0)
}

// IsRetired reports whether the resource is not cached, or is no longer served.
func (t *Table) IsRetired() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.retired
}

func (t *Table) change(key object.Key, cur object.Object) {
	old := t.objects[key]
	if cur == nil {
		delete(t.objects, key)
	} else {
		t.objects[key] = cur
	}
	t.wake(Topic{key: key}, old, cur)
	for index, indexed := range t.indexes {
		t.reindex(index, indexed, old, cur)
	}
	for o := range t.observers {
		if old != nil || cur != nil {
			t.notify(o, old, cur)
		}
	}
}

func (t *Table) notify(o *observer, old, cur object.Object) {
	defer t.logPanic("An observer", cmp.Or(cur, old))
	o.changed(old, cur, t.changeRevision)
}

func (t *Table) valuesOf(index *Index, obj object.Object) []string {
	defer t.logPanic("An index", obj)
	return index.Values(obj)
}

// reindex moves an object within an index, and wakes the subscribers of both where it was and where it is.
func (t *Table) reindex(index *Index, indexed buckets, old, cur object.Object) {
	var was, is []string
	if old != nil {
		was = t.valuesOf(index, old)
	}
	if cur != nil {
		is = t.valuesOf(index, cur)
		indexed.put(is, cur)
	}
	for _, value := range was {
		if slices.Contains(is, value) {
			t.wake(Topic{Index: index, Value: value}, old, cur)
		} else {
			indexed.remove(value, object.KeyOf(old))
			t.wake(Topic{Index: index, Value: value}, old, nil)
		}
	}
	for _, value := range is {
		if !slices.Contains(was, value) {
			t.wake(Topic{Index: index, Value: value}, nil, cur)
		}
	}
}

// logPanic recovers from a panic in a controller's function, so that one object cannot end the process. It must be
// deferred directly.
func (t *Table) logPanic(what string, about object.Object) {
	if cause := recover(); cause != nil {
		t.log.Error(what+" panicked",
			"kind", t.resource.Kind, "namespace", about.GetNamespace(), "name", about.GetName(),
			"cause", cause, "stack", string(debug.Stack()))
	}
}

// Peek returns an object, or nil, without subscribing.
func (t *Table) Peek(key object.Key) object.Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.objects[key]
}

// PeekAll returns the objects of a topic without subscribing.
func (t *Table) PeekAll(of Topic) []object.Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.bucket(of)))
}

// Get returns an object, or nil, and subscribes to it. Matters optionally narrows the updates that wake the subscriber.
func (t *Table) Get(key object.Key, r *Subscriber, matters func(old, cur object.Object) bool) object.Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribe(Topic{key: key}, r, Filter{Matters: matters})
	return t.objects[key]
}

// Find returns the objects that pass a filter, in no order, and subscribes to them. Each candidate must cover all such
// objects. The smallest is used.
func (t *Table) Find(candidates []Topic, r *Subscriber, wanted Filter) []object.Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	smallest := slices.MinFunc(candidates, func(a, b Topic) int { return len(t.bucket(a)) - len(t.bucket(b)) })
	bucket := t.bucket(smallest)
	t.subscribe(smallest, r, wanted)
	found := make([]object.Object, 0, len(bucket))
	for _, obj := range bucket {
		if wanted.covers(obj) {
			found = append(found, obj)
		}
	}
	return found
}

func (t *Table) bucket(of Topic) map[object.Key]object.Object {
	indexed := t.indexes[of.Index]
	if indexed == nil {
		indexed = buckets{}
		for _, obj := range t.objects {
			indexed.put(t.valuesOf(of.Index, obj), obj)
		}
		t.indexes[of.Index] = indexed
	}
	return indexed[of.Value]
}

// Observe calls existing for each object that the table has, and changed for each change from then on. Old is nil for a
// new object, cur is nil for a deleted one, and the revision is 0 if it is not known. Once stop has returned, no call
// is running.
func (t *Table) Observe(existing func(object.Object), changed func(old, cur object.Object, revision uint64)) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := &observer{func(_, obj object.Object, _ uint64) { existing(obj) }}
	for _, obj := range t.objects {
		t.notify(first, nil, obj)
	}
	o := &observer{changed}
	t.observers[o] = struct{}{}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.observers, o)
	}
}
