package store

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
)

// ResourceConfig describes the objects under one key prefix.
type ResourceConfig struct {
	// Prefix starts every key, as in "/pods".
	Prefix string
	Codec  runtime.Codec
	New    func() runtime.Object
	// Compact holds only the decoded objects, and has them share what they have in common. It is for the
	// types that structure.Settle knows.
	Compact bool
	// Encoded holds a built-in kind as bytes alone, which suits the many objects that are seldom read.
	// Nobody can Subscribe to it or Peek at it.
	Encoded bool
	// Index optionally names a field by which many watchers divide the resource among them.
	Index *FieldIndex
	// PermitCreate is optional. It runs inside the commit, so what it reads with Peek still
	// holds when the object appears. It must be quick and must not write.
	PermitCreate func(runtime.Object) error
	// PermitReads returns the keys of the objects that PermitCreate reads, which other replicas may be changing.
	PermitReads func(runtime.Object) []string
	// Clash optionally tells whether two objects hold something that only one may. Within a replica
	// the writer sees to that itself, so only a shared store asks.
	Clash func(a, b runtime.Object) bool
	// Witness is optional.
	Witness Witness
}

// A FieldIndex is a selectable field, such as spec.nodeName, and the way to read it.
type FieldIndex struct {
	Field string
	Value func(runtime.Object) string
}

// A Resource is the part of a Store that holds one resource. What it takes and returns are copies.
type Resource struct {
	store  *Store
	table  *table
	config ResourceConfig
	// Custom resources stay encoded: their codec converts, prunes and defaults as it reads,
	// and differs by version and over time.
	keepsDecoded bool
}

var _ storage.Interface = (*Resource)(nil)

// Resource opens the objects under a prefix.
func (s *Store) Resource(config ResourceConfig) (*Resource, error) {
	_, custom := config.New().(runtime.Unstructured)
	s.committing.Lock()
	defer s.committing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &Resource{s, s.table(strings.TrimSuffix(config.Prefix, "/") + "/"), config, !custom && !config.Encoded}
	if prefixOf(r.table.prefix+"name") != r.table.prefix {
		return nil, fmt.Errorf("the keys under %s could not be told from those of another resource", r.table.prefix)
	}
	if r.keepsDecoded && r.table.complete == nil {
		r.decodeSaved(slices.Collect(r.table.snapshot(span{r.table.prefix, true}, s.revision).from("")))
		r.table.complete, r.table.reencode = r.complete, r.reencode
		r.table.watchers.index = config.Index
	}
	return r, nil
}

func (r *Resource) decode(rec *record) (runtime.Object, error) {
	obj := r.config.New()
	if _, _, err := r.config.Codec.Decode(rec.data, nil, obj); err != nil {
		return nil, fmt.Errorf("decoding %s: %w", rec.key, err)
	}
	if _, custom := obj.(runtime.Unstructured); !custom {
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	setRevision(obj, rec.revision)
	return obj, nil
}

// view returns the object of a record, which the caller must not change.
func (r *Resource) view(rec *record) (runtime.Object, error) {
	if rec.object != nil {
		return rec.object, nil
	}
	return r.decodeStored(rec)
}

// own turns what view returned into an object that the caller may keep.
func (r *Resource) own(viewed runtime.Object) runtime.Object {
	if r.keepsDecoded {
		return viewed.DeepCopyObject()
	}
	return viewed
}

func (r *Resource) copyOf(rec *record) (runtime.Object, error) {
	obj, err := r.view(rec)
	if err != nil {
		return nil, err
	}
	return r.own(obj), nil
}

func (r *Resource) copyInto(out runtime.Object, rec *record) error {
	obj, err := r.copyOf(rec)
	if err != nil || out == nil {
		return err
	}
	assign(out, obj)
	return nil
}

func assign(out, obj runtime.Object) { reflect.ValueOf(out).Elem().Set(reflect.ValueOf(obj).Elem()) }

func setRevision(obj runtime.Object, revision uint64) {
	obj.(metav1.Object).SetResourceVersion(strconv.FormatUint(revision, 10))
}

func (r *Resource) checkKey(key string, recursive bool) (span, error) {
	key, err := storage.PrepareKey(r.table.prefix, key, recursive)
	if err != nil {
		return span{}, apierrors.NewBadRequest(err.Error())
	}
	return span{key, recursive}, nil
}

func (r *Resource) parseRevision(resourceVersion string) (uint64, error) {
	revision, err := r.Versioner().ParseResourceVersion(resourceVersion)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %v", err))
	}
	return revision, nil
}

// current returns the record at a key, or nil, and the revision at which that holds.
func (r *Resource) current(key string) (*record, uint64) {
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	return r.table.get(key), r.store.revision
}

// Peek returns the store's own copy of a built-in object, or nil. The caller must not change it.
func (r *Resource) Peek(key string) runtime.Object {
	if rec, _ := r.current(key); rec != nil {
		return rec.object
	}
	return nil
}

// PeekAll is Peek for every key under a prefix, in order.
func (r *Resource) PeekAll(prefix string) []runtime.Object {
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	if r.table.records.Len() == 0 { // as most of those are that admission asks for with each write
		return nil
	}
	return r.table.objectsUnder(prefix)
}

// IsDecoded reports whether the store holds the objects themselves, and not only their bytes.
func (r *Resource) IsDecoded() bool { return r.keepsDecoded }

// Prefix starts every key of the resource, and ends in a slash.
func (r *Resource) Prefix() string { return r.table.prefix }

// Get implements storage.Interface.
func (r *Resource) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if _, err := r.checkKey(key, false); err != nil {
		return err
	}
	rec, revision := r.current(key)
	if err := r.checkReached(opts.ResourceVersion, revision); err != nil {
		return err
	}
	switch {
	case rec != nil:
		err := r.copyInto(out, rec)
		if storage.IsCorruptObject(err) && isDeleteOf(ctx, key) { // the registry reads what it is about to delete
			assign(out, r.standIn(rec))
			return nil
		}
		return err
	case opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	}
	return storage.NewKeyNotFoundError(key, int64(revision))
}

// checkReached refuses a resource version from the future. It need not wait for one: no client
// hears of a revision before it is visible, and a replica catches up before it serves a request.
func (r *Resource) checkReached(resourceVersion string, revision uint64) error {
	wanted, err := r.parseRevision(resourceVersion)
	if err != nil {
		return err
	}
	if wanted > revision {
		return storage.NewTooLargeResourceVersionError(wanted, revision, 1)
	}
	return nil
}

// Versioner implements storage.Interface.
func (r *Resource) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }

// Stats implements storage.Interface.
func (r *Resource) Stats(context.Context) (storage.Stats, error) {
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	count := r.table.records.Len()
	return storage.Stats{ObjectCount: int64(count), EstimatedAverageObjectSizeBytes: int64(r.table.bytes / max(count, 1))}, nil
}

// EnableResourceSizeEstimation implements storage.Interface. Sizes are always known.
func (r *Resource) EnableResourceSizeEstimation(storage.KeysFunc) error { return nil }

// ReadinessCheck implements storage.Interface.
func (r *Resource) ReadinessCheck() error {
	if r.store.isClosed() {
		return errClosed()
	}
	return nil
}

// GetCurrentResourceVersion implements storage.Interface.
func (r *Resource) GetCurrentResourceVersion(context.Context) (uint64, error) {
	return r.store.Revision(), nil
}

// CompactRevision implements storage.Interface.
func (r *Resource) CompactRevision() int64 {
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	if r.table.floor == firstRevision {
		return 0
	}
	return int64(r.table.floor)
}
