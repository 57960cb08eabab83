package store

import (
	"bytes"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// Lend returns the object at a key, or nil. Nobody may change it.
func (r *Resource) Lend(key string) (runtime.Object, error) {
	if rec, _ := r.current(key); rec != nil {
		return r.view(rec)
	}
	return nil, nil
}

// Swap is a write without copies, for a compact or an encoded resource. It replaces old, which Lend gave, with
// next, which becomes the store's: nobody may change it afterwards. Old is nil for a create, and next for a delete.
// If old is no longer current, the error is a storage conflict.
//
// The result is what is stored, which is old if nothing changes. For a delete it is the last state.
func (r *Resource) Swap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error) {
	if _, err := r.checkKey(key, false); err != nil {
		return nil, err
	}
	stored, err := r.swap(ctx, key, old, next, ttl)
	if errors.Is(err, errStale) {
		return nil, storage.NewResourceVersionConflictsError(key, 0)
	}
	return stored, err
}

func (r *Resource) swap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error) {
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
		if rec.object = next; r.settle(key, next, current) {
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
