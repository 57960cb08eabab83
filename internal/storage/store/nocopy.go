package store

import (
	"bytes"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// GetNoCopy returns the stored object at a key, or nil. It must not be changed. Unlike Peek it also works for a
// resource that is held as bytes.
func (r *Resource) GetNoCopy(key string) (runtime.Object, error) {
	if rec, _ := r.current(key); rec != nil {
		return r.view(rec)
	}
	return nil, nil
}

// CompareAndSwap writes without copying, for a resource with ShareMemory or Encoded. It replaces old, which came from
// GetNoCopy, with next. The store takes next over, so the caller must not change it afterwards. Old is nil for a
// create, and next is nil for a delete. If old is no longer current, the error is a storage conflict.
//
// The result is the stored object, which is old if nothing changes. For a delete it is the last state.
func (r *Resource) CompareAndSwap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error) {
	if _, err := r.checkKey(key, false); err != nil {
		return nil, err
	}
	stored, err := r.compareAndSwap(ctx, key, old, next, ttl)
	if errors.Is(err, errStale) {
		return nil, storage.NewResourceVersionConflictsError(key, 0)
	}
	if err != nil || stored == old {
		return stored, err
	}
	return stored, r.completed(ctx, stored, outcomeOf(old != nil, next != nil))
}

func (r *Resource) compareAndSwap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error) {
	var read uint64
	if old != nil {
		read, _ = r.Versioner().ObjectResourceVersion(old) // which the store has set
	}
	current, _ := r.current(key)
	if current.revisionOrZero() != read {
		return nil, errStale
	}
	if next == nil {
		w := &write{table: r.table, change: change{key: key, old: current}}
		if err := r.submit(ctx, w, old); err != nil {
			return nil, err
		}
		return r.lastState(old, w.revision), nil
	}
	rec := &record{key: key, expires: expiresAfter(ttl)}
	if err := r.Versioner().PrepareObjectForStorage(next); err != nil {
		return nil, err
	}
	if r.keepsDecoded {
		rec.object = next
		if r.shareMemory(key, next, current) {
			return old, nil
		}
	}
	data, release, err := r.encode(key, next)
	if err != nil {
		return nil, err
	}
	defer release()
	if current != nil && bytes.Equal(data, current.data) {
		return old, nil
	}
	if err := r.put(ctx, current, rec, data, next); err != nil {
		return nil, err
	}
	if !r.keepsDecoded {
		setRevision(next, rec.revision)
	}
	return next, nil
}
