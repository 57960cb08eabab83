package store

import (
	"bytes"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// maxObjectBytes is etcd's default limit, so that what is stored here also fits an upstream cluster.
const maxObjectBytes = 3 << 19

// longestKey is well within what the data file takes. Only RBAC's kinds allow names that could reach it.
const longestKey = 4096

// versionSetError is the library's error, answered as the client's fault and not the server's.
type versionSetError struct{ *apierrors.StatusError }

func (versionSetError) Unwrap() error { return storage.ErrResourceVersionSetOnCreate }

// Create implements storage.Interface.
func (r *Resource) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	if _, err := r.checkKey(key, false); err != nil {
		return err
	}
	if revision, err := r.Versioner().ObjectResourceVersion(obj); err == nil && revision != 0 {
		return versionSetError{apierrors.NewBadRequest(storage.ErrResourceVersionSetOnCreate.Error())}
	}
	rec, err := r.putCopy(ctx, key, nil, obj, expiresAfter(ttl))
	if errors.Is(err, errStale) {
		return storage.NewKeyExistsError(key, 0)
	}
	if err != nil {
		return err
	}
	if err := r.copyInto(out, rec); err != nil {
		return err
	}
	return r.completed(ctx, out, Created)
}

// GuaranteedUpdate implements storage.Interface. Reads are cheap here, so it ignores the caller's guess
// at the current object.
func (r *Resource) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, _ runtime.Object,
) error {
	return r.retry(key, ignoreNotFound, preconditions, func(old *record, existing runtime.Object) error {
		var about storage.ResponseMeta
		var expires int64
		if old != nil {
			about, expires = storage.ResponseMeta{ResourceVersion: old.revision, TTL: old.secondsToLive()}, old.expires
		}
		updated, ttl, err := tryUpdate(existing, about)
		if err != nil {
			return err
		}
		if ttl != nil {
			expires = expiresAfter(*ttl)
		}
		rec, err := r.putCopy(ctx, key, old, updated, expires)
		if err != nil {
			return err
		}
		if err := r.copyInto(out, rec); err != nil || rec == old {
			return err
		}
		return r.completed(ctx, out, outcomeOf(old != nil, true))
	})
}

// Delete implements storage.Interface.
func (r *Resource) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, _ runtime.Object, _ storage.DeleteOptions,
) error {
	if undecodable, err := r.deleteUndecodable(ctx, key, out, preconditions, validate); undecodable {
		return err
	}
	return r.retry(key, false, preconditions, func(old *record, existing runtime.Object) error {
		if err := validate(ctx, existing); err != nil {
			return err
		}
		w := &write{table: r.table, change: change{key: key, old: old}}
		if err := r.submit(ctx, w, existing); err != nil {
			return err
		}
		if err := r.copyInto(out, old); err != nil {
			return err
		}
		setRevision(out, w.revision)
		return r.completed(ctx, out, Deleted)
	})
}

// retry calls attempt with the current record and a copy of its object until no other write comes between.
func (r *Resource) retry(key string, ignoreNotFound bool, preconditions *storage.Preconditions,
	attempt func(old *record, existing runtime.Object) error,
) error {
	if _, err := r.checkKey(key, false); err != nil {
		return err
	}
	for {
		var existing runtime.Object
		var err error
		old, revision := r.current(key)
		switch {
		case old != nil:
			existing, err = r.copyOf(old)
		case ignoreNotFound:
			existing = r.config.New()
		default:
			err = storage.NewKeyNotFoundError(key, int64(revision))
		}
		if err != nil {
			return err
		}
		if err := preconditions.Check(key, existing); err != nil {
			return err
		}
		if err := attempt(old, existing); !errors.Is(err, errStale) {
			return err
		}
	}
}

// putCopy replaces old, which may be nil, with a copy of obj. It returns old if that would change nothing.
func (r *Resource) putCopy(ctx context.Context, key string, old *record, obj runtime.Object, expires int64) (*record, error) {
	dropEmptyMetadata(obj)
	data, release, err := r.encode(key, obj)
	if err != nil {
		return nil, err
	}
	defer release()
	if old != nil && bytes.Equal(data, old.data) {
		return old, nil
	}
	rec := &record{key: key, expires: expires, data: data}
	if r.keepsDecoded {
		// Decoded anew, so that readers see what they will see after a restart: times lose their fractions.
		if rec.object, err = r.decode(rec); err != nil {
			return nil, err
		}
	}
	if r.config.ShareMemory && r.shareMemory(key, rec.object, old) || old != nil && r.differsOnlyInTimes(rec, old) {
		return old, nil
	}
	return rec, r.put(ctx, old, rec, data, obj)
}

// put replaces old, which may be nil, with rec. Data is obj encoded, and is not kept.
func (r *Resource) put(ctx context.Context, old, rec *record, data []byte, obj runtime.Object) error {
	rec.data = data
	r.dropEncoding(rec)
	rec.data = bytes.Clone(rec.data)
	if old != nil {
		rec.key = old.key // one string for all versions
	}
	w := &write{table: r.table, change: change{key: rec.key, old: old, cur: rec}, data: data}
	if err := r.store.encrypt(ctx, r.config.Name, w); err != nil {
		return err
	}
	if old == nil && r.config.PermitCreate != nil {
		w.permit = func() error { return r.config.PermitCreate(obj) }
	}
	if r.store.IsShared() && w.permit != nil {
		w.permitReads = r.config.PermitReads(obj)
	}
	if r.store.IsShared() && r.config.Clash != nil {
		w.clash = func() error { return r.checkClash(rec) }
	}
	return r.submit(ctx, w, obj)
}

// submit commits a write of obj, which is the last state if the write is a delete.
func (r *Resource) submit(ctx context.Context, w *write, obj runtime.Object) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if hook := r.config.CommitHook; hook != nil {
		w.committed = func() { hook.Committed(ctx, obj, Change{w.revision, w.old.version(), w.cur.version()}) }
	}
	if !r.store.IsShared() {
		w.terminating = obj.(metav1.Object).GetDeletionTimestamp() != nil
		return r.store.propose(w)
	}
	err := r.store.mirror.commit(ctx, w)
	if err == nil && w.committed != nil { // the mirror may have applied it already
		w.committed()
	}
	return err
}
