package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"
)

// A stored value can fail to decode, for example because another program has put it into etcd. Its record stays in
// the table without an object, so backups keep it and no create overwrites it. Lists, watches and subscribers leave it
// out. Reading or updating it fails with an error for which storage.IsCorruptObject holds, and not with NotFound, so
// the garbage collector does not take its dependents. Deleting it works.

// decodeStored tells a value that is no object from any other failure, and names each such value in the log once.
func (r *Resource) decodeStored(rec *record) (runtime.Object, error) {
	obj, err := r.decode(rec)
	if err == nil {
		return obj, nil
	}
	if _, custom := r.config.New().(runtime.Unstructured); custom && r.isCustomObject(rec) {
		return nil, err // such as that of a conversion webhook, which may be temporary
	}
	if logged, _ := r.table.undecodable.Swap(rec.key, rec.revision); logged != rec.revision {
		r.store.log.Error("A stored value is no object, so lists leave it out: delete it", "key", rec.key, "err", err)
	}
	return nil, storage.NewCorruptObjError(rec.key, fmt.Errorf("it can only be deleted: %w", err))
}

// isCustomObject reports whether a record holds an object of the resource's API group.
func (r *Resource) isCustomObject(rec *record) bool {
	var head metav1.PartialObjectMetadata
	if json.Unmarshal(rec.data, &head) != nil {
		return false
	}
	kind := head.GroupVersionKind()
	return kind.Kind != "" && kind.Group != "" && strings.Contains(r.table.prefix, kind.Group)
}

// isDeleteOf reports whether the context is that of a request to delete the object at a key.
func isDeleteOf(ctx context.Context, key string) bool {
	info, known := request.RequestInfoFrom(ctx)
	return known && info.Verb == "delete" && info.Subresource == "" && strings.HasSuffix(key, "/"+info.Name)
}

// placeholder is what a delete sees in place of a value that does not decode. Its grace period is over and it has no
// finalizers, so the registry deletes it without updating it first.
func (r *Resource) placeholder(rec *record) runtime.Object {
	obj := r.config.New()
	meta := obj.(metav1.Object)
	name := strings.TrimPrefix(rec.key, r.table.prefix)
	if namespace, rest, namespaced := strings.Cut(name, "/"); namespaced {
		meta.SetNamespace(namespace)
		name = rest
	}
	meta.SetName(name)
	meta.SetDeletionTimestamp(new(metav1.Now()))
	meta.SetDeletionGracePeriodSeconds(new(int64(0)))
	setRevision(obj, rec.revision)
	return obj
}

// deleteUndecodable deletes the value at a key if it does not decode, and reports whether that was the case.
func (r *Resource) deleteUndecodable(ctx context.Context, key string, out runtime.Object,
	preconditions *storage.Preconditions, validate storage.ValidateObjectFunc,
) (undecodable bool, err error) {
	for {
		rec, _ := r.current(key)
		if rec == nil {
			return false, nil
		}
		if _, err := r.view(rec); !storage.IsCorruptObject(err) {
			return false, nil
		}
		placeholder := r.placeholder(rec)
		if err := preconditions.Check(key, placeholder); err != nil {
			return true, err
		}
		if err := validate(ctx, placeholder); err != nil {
			return true, err
		}
		w := &write{table: r.table, change: change{key: key, old: rec}}
		if r.store.IsShared() { // not by submit, whose CommitHook.Committed needs an object
			err = r.store.mirror.commit(ctx, w)
		} else {
			err = r.store.propose(w)
		}
		if errors.Is(err, errStale) {
			continue
		}
		if err == nil {
			setRevision(placeholder, w.revision)
			assign(out, placeholder)
			err = r.completed(ctx, out, Deleted)
		}
		return true, err
	}
}
