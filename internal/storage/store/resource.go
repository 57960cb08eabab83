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
	// Name is what an Encryption knows the resource by.
	Name  schema.GroupResource
	Codec runtime.Codec
	New   func() runtime.Object
	// ShareMemory holds only the decoded objects, and has them share the parts that they have in common. It is for the
	// types of k8s.io/api, which objectwalk.Share knows.
	ShareMemory bool
	// Encoded holds a built-in kind as bytes alone, which suits the many objects that are seldom read.
	// Nobody can Subscribe to it or Peek at it.
	Encoded bool
	// ListsWhole ignores the limit of a list at resource version 0, as upstream's watch cache does.
	ListsWhole bool
	// Index optionally names a field by which many watchers divide the resource among them.
	Index *FieldIndex
	// PermitCreate is optional. It runs inside the commit, so what it reads with Peek still
	// holds when the object appears. It must be quick and must not write.
	PermitCreate func(runtime.Object) error
	// PermitReads returns the keys of the objects that PermitCreate reads, which other replicas may be changing.
	PermitReads func(runtime.Object) []string
	// Clash optionally reports whether two objects hold something that only one may, such as a cluster IP. Within a
	// replica the allocator prevents that, so it is only called on etcd.
	Clash func(a, b runtime.Object) bool
	// CommitHook is optional.
	CommitHook CommitHook
}

// A FieldIndex is a selectable field, such as spec.nodeName, and the way to read it.
type FieldIndex struct {
	Field string
	Value func(runtime.Object) string
}

// A Resource is the part of a Store that holds one resource. The methods of storage.Interface take and return copies.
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
	r.table.name = config.Name
	if r.keepsDecoded && r.table.complete == nil {
		r.decodeSaved(slices.Collect(r.table.snapshot(span{r.table.prefix, true}, s.revision).from("")))
		r.table.complete, r.table.reencode = r.complete, r.reencode
		r.table.watchers.index = config.Index
	}
	return r, nil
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

// IsDecoded reports whether the store holds the objects themselves, and not only their bytes.
func (r *Resource) IsDecoded() bool { return r.keepsDecoded }

// Prefix starts every key of the resource, and ends in a slash.
func (r *Resource) Prefix() string { return r.table.prefix }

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
