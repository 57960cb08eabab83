package store

import (
	"bytes"
	"cmp"
	"sort"
	"strings"
	"sync"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

const treeDegree = 16

// A record is one version of one object. It never changes once it is visible.
type record struct {
	key      string
	revision uint64
	expires  int64          // Unix nanoseconds, or 0 for never
	data     []byte         // as encoded for storage, without a resource version
	object   runtime.Object // data decoded; nil if the resource stays encoded, or if data does not decode
	// droppedBytes is the length that data had, if it has been dropped.
	droppedBytes int
	// ciphertext is what the disk or etcd holds in place of data, if that is encrypted.
	ciphertext string
}

// atRest returns what the disk or etcd holds. The record must not have dropped its data.
func (r *record) atRest() []byte {
	if r.ciphertext != "" {
		return []byte(r.ciphertext)
	}
	return r.data
}

func (r *record) size() int {
	if r == nil {
		return 0
	}
	return cmp.Or(len(r.ciphertext), len(r.data)+r.droppedBytes)
}

func (r *record) objectOrNil() runtime.Object {
	if r == nil {
		return nil
	}
	return r.object
}

func (r *record) revisionOrZero() uint64 {
	if r == nil {
		return 0
	}
	return r.revision
}

// isSameAs also compares the data, since an etcd that was restored uses revisions again.
func (r *record) isSameAs(other *record) bool {
	return r != nil && other != nil && r.revision == other.revision && bytes.Equal(r.data, other.data)
}

// A change is one write. On etcd, several can have the same revision. A create has no old record, and a delete no new
// one.
type change struct {
	revision uint64
	key      string
	old, cur *record
}

// A span selects one key, or every key under a prefix.
type span struct {
	key       string
	recursive bool
}

func (s span) contains(key string) bool {
	return key == s.key || s.recursive && strings.HasPrefix(key, s.key)
}

// A table holds one resource: its current records, its recent changes, its watchers and its subscribers.
type table struct {
	prefix  string
	name    schema.GroupResource // empty while it is not known: see resourceOf
	records *btree.BTreeG[*record]
	byKey   map[string]*record // the same, since a write looks its key up several times
	bytes   int
	common  objectwalk.Common

	history      []*change // every change after floor, oldest first
	historyBytes int
	floor        uint64 // the oldest revision that can still be listed or watched from

	undecodable sync.Map // the revision at which the log has named a value that does not decode, by key

	complete    func(rec, like *record)       // nil unless the records are kept decoded
	reencode    func(*record) ([]byte, error) // likewise
	clashMu     sync.Mutex                    // held by a write to etcd that could clash with another
	watchers    watcherSet
	subscribers map[*subscriber]struct{}
}

func newTable(prefix string, revision uint64) *table {
	return &table{
		prefix:      prefix,
		name:        resourceOf(prefix),
		records:     btree.NewG(treeDegree, func(a, b *record) bool { return a.key < b.key }),
		byKey:       map[string]*record{},
		floor:       revision,
		subscribers: map[*subscriber]struct{}{},
	}
}

func (t *table) get(key string) *record { return t.byKey[key] }

func (t *table) replace(old, cur *record) {
	if cur == nil {
		t.records.Delete(old)
		delete(t.byKey, old.key)
	} else {
		t.records.ReplaceOrInsert(cur)
		t.byKey[cur.key] = cur
	}
	t.bytes += cur.size() - old.size()
}

// appendHistory appends c to the history, and drops what no longer fits.
func (t *table) appendHistory(c *change, limit int) {
	t.history = append(t.history, c)
	t.historyBytes += c.old.size()
	for len(t.history) > limit || t.historyBytes > historyBytes {
		t.dropOldestChange()
	}
}

func (t *table) dropOldestChange() {
	oldest := t.history[0]
	t.history[0] = nil
	t.history = t.history[1:]
	t.historyBytes -= oldest.old.size()
	t.floor = oldest.revision
}

// resetHistory starts the history anew, and ends the watches that were following it.
func (t *table) resetHistory(revision uint64) {
	t.history, t.historyBytes, t.floor = nil, 0, revision
	for _, group := range t.watchers.groups {
		for w := range group {
			w.stop()
		}
	}
}

// objects returns all decoded objects. The caller holds committing.
func (t *table) objects() []runtime.Object {
	objects := make([]runtime.Object, 0, t.records.Len())
	t.records.Ascend(func(r *record) bool {
		if r.object != nil {
			objects = append(objects, r.object)
		}
		return true
	})
	return objects
}

func (t *table) objectsUnder(prefix string) (objects []runtime.Object) {
	for rec := range (snapshot{records: t.records, keys: span{prefix, true}}).from("") {
		if rec.object != nil {
			objects = append(objects, rec.object)
		}
	}
	return objects
}

// changesAfter returns a part of the history, valid until the next commit.
func (t *table) changesAfter(revision uint64) []*change {
	first := sort.Search(len(t.history), func(i int) bool { return t.history[i].revision > revision })
	return t.history[first:]
}

// snapshot returns the records in a span as they were at a revision that is not below the floor.
// The caller holds the store's write lock, because cloning a tree writes to it.
func (t *table) snapshot(keys span, revision uint64) snapshot {
	records := t.records.Clone()
	later := t.changesAfter(revision)
	for i := len(later) - 1; i >= 0; i-- {
		switch c := later[i]; {
		case !keys.contains(c.key):
		case c.old == nil:
			records.Delete(c.cur)
		default:
			records.ReplaceOrInsert(c.old)
		}
	}
	return snapshot{records, keys, revision}
}

// A snapshot is a span of a table frozen at one revision. Reading it takes no lock.
type snapshot struct {
	records  *btree.BTreeG[*record]
	keys     span
	revision uint64
}

// from iterates in key order, beginning at start or at the first key.
func (s snapshot) from(start string) func(yield func(*record) bool) {
	return func(yield func(*record) bool) {
		s.records.AscendGreaterOrEqual(&record{key: max(start, s.keys.key)}, func(r *record) bool {
			return s.keys.contains(r.key) && yield(r)
		})
	}
}
