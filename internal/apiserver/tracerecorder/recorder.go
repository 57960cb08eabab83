// Package tracerecorder records who changed what in the API server, and because of what. It answers queries for the
// causal history of an object, and raises alarms when writers fight over a field or loop. The wire types are in
// package trace.
package tracerecorder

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

	"github.com/setpoint/setpoint/internal/api/trace"
)

// The Recorder forgets its oldest changes beyond either of these. Most of its cost is that the garbage collector
// goes through what it keeps.
const (
	maxEntries = 10_000
	maxBytes   = 32 << 20
)

// A Recorder holds the latest writes of one server. A write costs it little: it keeps pointers to the store's
// immutable versions, and compares their fields only for a query or a suspected alarm.
//
// It is safe for concurrent use. Add runs inside the store's commit, so mu is taken under the store's commit lock, and
// nothing else is locked or waited for under mu. It guards the fields below it. Entries never change, so Trace and
// Watch copy the slice and do their work, authorization included, with no lock held. Add never blocks on Watch: when
// suspects is full, the suspect is dropped.
type Recorder struct {
	epoch    string
	seed     maphash.Seed
	suspects chan suspect

	mu       sync.Mutex
	entries  []*entry
	bytes    int
	sequence uint64
	since    time.Time
	counts   map[objectPart]*writeCounts
}

// New returns an empty Recorder.
func New() *Recorder {
	return &Recorder{
		epoch: rand.Text(), seed: maphash.MakeSeed(), suspects: make(chan suspect, maxQueuedSuspects),
		since: time.Now(), counts: map[objectPart]*writeCounts{},
	}
}

// A Version is an object as it is stored: decoded, or else in JSON. It must not be changed. The zero value means no
// object.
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

// A Write is a committed write, as the API server reports it.
type Write struct {
	Source           *Source
	APIVersion, Kind string
	Revision         uint64
	Old, New         Version
	// Size is that of the larger version, encoded.
	Size              int
	User, Subresource string
}

// An entry is a recorded write. It never changes.
type entry struct {
	Write
	sequence        uint64
	time            time.Time
	namespace, name string
	uid             types.UID
	owners          []metav1.OwnerReference
	manager         string
	pass            *trace.Pass
}

func (e *entry) ref() trace.Ref {
	return trace.Ref{Group: e.Source.Resource.Group, Kind: e.Kind, Namespace: e.namespace, Name: e.name}
}

// Add records a write of obj, which it neither keeps nor changes. The context is that of the request.
func (r *Recorder) Add(ctx context.Context, obj metav1.Object, w Write) {
	e := &entry{
		Write: w, time: time.Now(), namespace: obj.GetNamespace(), name: obj.GetName(), uid: obj.GetUID(),
		manager: managerOf(ctx), pass: trace.PassOf(ctx),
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
	for len(r.entries) > maxEntries || r.bytes > maxBytes {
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
func (r *Recorder) withoutSecrets(obj runtime.Object) runtime.Object {
	secret, isSecret := obj.(*corev1.Secret)
	if !isSecret {
		return obj
	}
	redacted := &corev1.Secret{
		ObjectMeta: secret.ObjectMeta, Type: secret.Type, Immutable: secret.Immutable, Data: map[string][]byte{},
	}
	redacted.Annotations = map[string]string{}
	for key, value := range secret.Data {
		redacted.Data[key] = binary.BigEndian.AppendUint64(nil, maphash.Bytes(r.seed, value))
	}
	for key, value := range secret.Annotations {
		redacted.Annotations[key] = strconv.FormatUint(maphash.String(r.seed, value), 36)
	}
	return redacted
}

func (r *Recorder) snapshot() (entries []*entry, since time.Time, next uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries), r.since, r.sequence
}

type managerKey struct{}

// WithManager names the field manager of the writes that are made with the context.
func WithManager(ctx context.Context, manager *string) context.Context {
	return context.WithValue(ctx, managerKey{}, manager)
}

func managerOf(ctx context.Context) string {
	if manager, named := ctx.Value(managerKey{}).(*string); named {
		return *manager
	}
	return ""
}
