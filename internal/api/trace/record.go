package trace

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// The record forgets its oldest changes beyond either of these. Most of its cost is that the garbage collector
// goes through what it keeps.
const (
	mostEntries = 10_000
	mostBytes   = 32 << 20
)

// A Record is safe for concurrent use. A write costs it little: it keeps the store's own versions, and compares
// them only for a reader.
type Record struct {
	epoch    string
	seed     maphash.Seed
	suspects chan suspect

	mu       sync.Mutex
	entries  []*entry
	bytes    int
	sequence uint64
	since    time.Time
	lanes    map[lane]*traffic
}

// NewRecord returns an empty one.
func NewRecord() *Record {
	return &Record{epoch: rand.Text(), seed: maphash.MakeSeed(), suspects: make(chan suspect, waitingSuspects), since: time.Now(), lanes: map[lane]*traffic{}}
}

// A Version is an object as it is stored: decoded, or else in JSON. Nobody changes it. The zero value is none.
type Version struct {
	Object runtime.Object
	JSON   []byte
}

func (v Version) exists() bool { return v.Object != nil || v.JSON != nil }

// A Source is a resource whose writes are recorded.
type Source struct {
	Resource schema.GroupResource
	Custom   bool
	// External optionally turns a stored object into one that has the API's field names.
	External func(runtime.Object) (runtime.Object, error)
}

// A Write is what the server tells the record.
type Write struct {
	Source           *Source
	APIVersion, Kind string
	Revision         uint64
	Old, New         Version
	// Size is that of the larger version, encoded.
	Size              int
	User, Subresource string
}

// An entry never changes.
type entry struct {
	Write
	sequence        uint64
	time            time.Time
	namespace, name string
	uid             types.UID
	owners          []metav1.OwnerReference
	manager         string
	pass            *Pass
}

func (e *entry) ref() Ref { return Ref{e.Source.Resource.Group, e.Kind, e.namespace, e.name} }

// Add enters a write of an object, which is only lent. The context is that of the request.
func (r *Record) Add(ctx context.Context, obj metav1.Object, w Write) {
	e := &entry{
		Write: w, time: time.Now(), namespace: obj.GetNamespace(), name: obj.GetName(), uid: obj.GetUID(),
		manager: managerOf(ctx), pass: PassOf(ctx),
	}
	e.Old.Object, e.New.Object = r.withoutSecrets(w.Old.Object), r.withoutSecrets(w.New.Object)
	if kept := firstObject(e.New, e.Old); kept != nil {
		obj = kept
	}
	e.owners = obj.GetOwnerReferences() // of an unstructured object that is a copy
	if e.pass != nil {
		e.Size += len(e.pass.Why)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.sequence++
	e.sequence, r.entries, r.bytes = r.sequence, append(r.entries, e), r.bytes+e.Size
	for len(r.entries) > mostEntries || r.bytes > mostBytes {
		oldest := r.entries[0]
		r.entries[0], r.entries, r.bytes, r.since = nil, r.entries[1:], r.bytes-oldest.Size, oldest.time
	}
	r.count(e)
}

func firstObject(versions ...Version) metav1.Object {
	for _, v := range versions {
		if obj, decoded := v.Object.(metav1.Object); decoded {
			return obj
		}
	}
	return nil
}

// withoutSecrets gives a Secret digests in the place of its values, so that changes still show. Its annotations
// count as values, since kubectl keeps a copy of the whole manifest there.
func (r *Record) withoutSecrets(obj runtime.Object) runtime.Object {
	secret, isSecret := obj.(*corev1.Secret)
	if !isSecret {
		return obj
	}
	blank := &corev1.Secret{ObjectMeta: secret.ObjectMeta, Type: secret.Type, Immutable: secret.Immutable, Data: map[string][]byte{}}
	blank.Annotations = map[string]string{}
	for key, value := range secret.Data {
		blank.Data[key] = binary.BigEndian.AppendUint64(nil, maphash.Bytes(r.seed, value))
	}
	for key, value := range secret.Annotations {
		blank.Annotations[key] = strconv.FormatUint(maphash.String(r.seed, value), 36)
	}
	return blank
}

func (r *Record) snapshot() (entries []*entry, since time.Time, next uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries), r.since, r.sequence
}
