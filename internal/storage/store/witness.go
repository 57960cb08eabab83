package store

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Witness hears of each write that this store makes, before anybody else does. It runs inside the commit, so it must
// be quick. The context is the writer's, and the object is only lent.
type Witness func(ctx context.Context, obj runtime.Object, c Change)

// A Change is a stored write. Old is zero for a create, and New for a delete.
type Change struct {
	Revision uint64
	Old, New Version
}

// A Version is the store's own, and nobody may change it. A custom resource has only its Data.
type Version struct {
	Object runtime.Object
	Data   []byte
	Size   int
}

func (r *record) version() Version {
	switch {
	case r == nil:
		return Version{}
	case r.object != nil:
		return Version{Object: r.object, Size: r.size()}
	}
	return Version{Data: r.data, Size: r.size()}
}

// submit makes a write of obj, which is its last state if the write is a delete.
func (r *Resource) submit(ctx context.Context, w *write, obj runtime.Object) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if witness := r.config.Witness; witness != nil {
		w.stored = func() { witness(ctx, obj, Change{w.revision, w.old.version(), w.cur.version()}) }
	}
	if !r.store.IsShared() {
		w.terminating = obj.(metav1.Object).GetDeletionTimestamp() != nil
		return r.store.propose(w)
	}
	err := r.store.mirror.commit(ctx, w)
	if err == nil && w.stored != nil { // there the watch of etcd may be heard first
		w.stored()
	}
	return err
}
