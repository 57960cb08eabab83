//go:build linux

package cri

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A statusWriter tracks a podWorker's writes to its Pod, of which at most one is in flight. Only the worker's goroutine
// uses it.
type statusWriter struct {
	writing bool
	// staleVersion is a resourceVersion of the Pod that is known to be out of date. Nothing is written until the watch
	// brings a newer one.
	staleVersion string
	// dropped is a status whose write left the Pod at droppedVersion. It differs from the stored one only in fields that
	// the server's version lacks, so it counts as stored.
	dropped        *corev1.PodStatus
	droppedVersion string
}

func (s *statusWriter) isStored(status *corev1.PodStatus, pod *corev1.Pod) bool {
	return objectwalk.Equal(status, &pod.Status) ||
		s.droppedVersion == pod.ResourceVersion && objectwalk.Equal(status, s.dropped)
}

var errDropped = errors.New("the API server dropped the change")

// syncStatus writes the Pod's status if it has changed. Once a deleted Pod has terminated, it removes the Pod in a
// separate request, so that watchers see the final status first.
func (w *podWorker) syncStatus(ctx context.Context, plan lifecycle.Plan) {
	pod := w.apiPod
	pods := w.client.CoreV1().Pods(pod.Namespace)
	switch {
	case w.statusWriter.writing || w.statusWriter.staleVersion == pod.ResourceVersion:
	case !w.statusWriter.isStored(&plan.Status, pod):
		next := new(*pod)
		next.Status = plan.Status
		w.write(ctx, next, func(ctx context.Context) error {
			written, err := pods.UpdateStatus(ctx, next, metav1.UpdateOptions{})
			if err == nil && written.ResourceVersion == pod.ResourceVersion {
				return errDropped
			}
			return err
		})
	case plan.Terminated && podstate.Finished(pod) && podstatus.AwaitsFinalDelete(pod):
		w.write(ctx, pod, func(ctx context.Context) error {
			return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
				GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
			})
		})
	}
}

func (w *podWorker) write(ctx context.Context, basis *corev1.Pod, send func(context.Context) error) {
	w.statusWriter.writing = true
	w.goroutines.Go(func() {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := send(limited)
		superseded := err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
		dropped := errors.Is(err, errDropped)
		if !superseded && !dropped {
			// An unreachable API server is logged by leaseLoop, and not once for each Pod.
			if _, answered := errors.AsType[*apierrors.StatusError](err); answered {
				w.log.Warn("Cannot report on a Pod", "pod", basis.Namespace+"/"+basis.Name, "err", err)
			}
			sleep(ctx, time.Second)
		}
		w.post(func() {
			w.statusWriter.writing = false
			if superseded {
				w.statusWriter.staleVersion = basis.ResourceVersion
			} else if dropped {
				w.statusWriter.dropped, w.statusWriter.droppedVersion = &basis.Status, basis.ResourceVersion
			}
		})
	})
}
