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

// A reporter has at most one write to a Pod in flight.
type reporter struct {
	writing bool
	// outdated is a version of the Pod that is known to have a successor, which the watch will bring.
	outdated string
}

// report writes the status. It ends a deletion in a write of its own, so that watchers see how the Pod ended before it goes.
func (w *worker) report(ctx context.Context, plan lifecycle.Plan) {
	pod := w.stored
	pods := w.client.CoreV1().Pods(pod.Namespace)
	switch {
	case w.reporter.writing || w.reporter.outdated == pod.ResourceVersion:
	case !objectwalk.Equal(&plan.Status, &pod.Status):
		next := new(*pod)
		next.Status = plan.Status
		w.write(ctx, pod, func(ctx context.Context) error {
			written, err := pods.UpdateStatus(ctx, next, metav1.UpdateOptions{})
			if err == nil && written.ResourceVersion == pod.ResourceVersion {
				return errors.New("the API server dropped the change")
			}
			return err
		})
	case plan.Idle && podstate.Finished(pod) && podstatus.AwaitsRelease(pod):
		w.write(ctx, pod, func(ctx context.Context) error {
			return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
		})
	}
}

func (w *worker) write(ctx context.Context, basis *corev1.Pod, send func(context.Context) error) {
	w.reporter.writing = true
	w.helpers.Go(func() {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := send(limited)
		superseded := err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
		if !superseded {
			// The Lease's loop tells of a server that is away.
			if _, answered := errors.AsType[*apierrors.StatusError](err); answered {
				w.log.Warn("Cannot report on a Pod", "pod", basis.Namespace+"/"+basis.Name, "err", err)
			}
			bell(nil).await(ctx, time.Second)
		}
		w.post(func() {
			if w.reporter.writing = false; superseded {
				w.reporter.outdated = basis.ResourceVersion
			}
		})
	})
}
