package apiclient

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrCacheBehind says that the server contradicts what a plan read from the cache.
var ErrCacheBehind = errors.New("the cache is behind")

// IsRoutine reports whether err only says that the cluster has changed meanwhile, which the next reconcile will see.
// Such an error is retried, and is not reported to users.
func IsRoutine(err error) bool {
	return errors.Is(err, ErrCacheBehind) || errors.Is(err, context.Canceled) ||
		apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// IsMissing reports whether err says that an object does not exist. A 404 can also mean that nothing is served at that
// path, which proves nothing about the object.
func IsMissing(err error) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
}
