// Package inprocess holds the types by which the API server and the controllers of one process exchange objects without
// encoding them. It lets each side do without importing the other.
package inprocess

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A TypedWrite is a write request that has not been encoded, as the API server's fast path takes it.
type TypedWrite struct {
	Verb                         string
	Resource                     schema.GroupVersionResource
	Subresource, Namespace, Name string
	// Body is that of a create or an update. The receiver must not keep or change it.
	Body runtime.Object
	// Edit does what a patch would, to a copy of the stored object. It is nil if that is not known.
	Edit     func(runtime.Object)
	Deletion metav1.DeleteOptions
}

// A Subscriber receives one resource's objects, in order of revision. It may keep them and must not change them.
// The store calls it inside commits, so it must be quick and must not write.
type Subscriber interface {
	// Reset gives the whole state: before any change, and after a gap whose net changes it has just been told.
	Reset(objects []runtime.Object, revision uint64)
	// Put gives an object that was created or updated.
	Put(obj runtime.Object, revision uint64)
	// Remove gives the last state of a deleted object.
	Remove(obj runtime.Object, revision uint64)
}
