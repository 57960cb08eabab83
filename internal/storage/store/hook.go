package store

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
)

// A CommitHook is told of each write that this process makes to a resource. It is not told of updates that change
// nothing, of records that expire, or of other replicas' writes. The context is the writer's, and the objects must not
// be kept or changed.
type CommitHook interface {
	// Committed runs inside the commit, so it must be quick and must not write. Calls come in revision order, before
	// any reader can see the write. On etcd they come just after it, and the mirror may have applied it already.
	// Obj is what the writer passed in, or the last state of a deleted object. Committed is not called for the delete
	// of a value that does not decode.
	Committed(ctx context.Context, obj runtime.Object, c Change)
	// Completed runs afterwards, with no lock held, just before the writer gets the same result. Two writes of one
	// object can complete out of order. Only here is a custom resource known as a client would read it, because
	// decoding one applies defaults and may call a conversion webhook. An error is returned to the writer.
	Completed(ctx context.Context, result runtime.Object, outcome Outcome) error
}

// An Outcome is what a write has done to its object.
type Outcome int

// The outcomes.
const (
	Created Outcome = iota
	Updated
	Deleted
)

func outcomeOf(existed, remains bool) Outcome {
	switch {
	case !existed:
		return Created
	case !remains:
		return Deleted
	}
	return Updated
}

// A Change is a committed write. Old is zero for a create, and New for a delete.
type Change struct {
	Revision uint64
	Old, New Version
}

// A Version is one stored state of an object, and must not be changed. A resource that is held as bytes has only Data.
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

// completed passes the result of a committed write to the hook. A writer that wants no result has a nil one.
func (r *Resource) completed(ctx context.Context, result runtime.Object, outcome Outcome) error {
	if r.config.CommitHook == nil || result == nil {
		return nil
	}
	return r.config.CommitHook.Completed(ctx, result, outcome)
}
