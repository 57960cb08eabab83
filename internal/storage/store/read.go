package store

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
)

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

// toOwned turns what view returned into an object that the caller may keep.
func (r *Resource) toOwned(viewed runtime.Object) runtime.Object {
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
	return r.toOwned(obj), nil
}

func (r *Resource) copyInto(out runtime.Object, rec *record) error {
	obj, err := r.copyOf(rec)
	if err != nil || out == nil {
		return err
	}
	assign(out, obj)
	return nil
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
			assign(out, r.placeholder(rec))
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
