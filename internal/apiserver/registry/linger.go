package registry

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
)

// An object of a graceful kind that has no grace period is marked as deleted and then removed, in two writes. Upstream
// takes some milliseconds between them, and controllers have come to rely on finding the marked object in their caches.
// So a deletion waits there, for as long as the nodes' pace says. That of a whole collection does not.

// Delete implements rest.GracefulDeleter.
func (s *Storage[T]) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if s.kind.Grace == nil || s.Env.Nodes.Linger() == 0 {
		return s.Store.Delete(ctx, name, admit, options)
	}
	// The library admits the object before each of the two writes. A client that leaves in between must not leave the
	// object half deleted.
	unmarked := false
	lingerThenAdmit := func(_ context.Context, obj runtime.Object) error {
		marked := obj.(T).GetDeletionTimestamp() != nil
		if marked && unmarked {
			linger(s.Env)
		}
		unmarked = !marked
		if admit == nil {
			return nil
		}
		return admit(ctx, obj)
	}
	return s.Store.Delete(context.WithoutCancel(ctx), name, lingerThenAdmit, options)
}

func linger(env *Env) {
	if length := env.Nodes.Linger(); length > 0 {
		<-time.After(length)
	}
}
