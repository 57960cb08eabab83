package job

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	initialBackOff = 10 * time.Second
	maxBackOff     = 10 * time.Minute
	// maxRememberedFailures is enough failures to reach maxBackOff.
	maxRememberedFailures = 7
	// failuresForCondition is how many failures in a row set the ReplicaFailure condition. It stays until a new Pod has
	// run for stableAfter.
	failuresForCondition = 3
	stableAfter          = time.Minute
)

// delayAfter returns the back-off after a number of failures in a row, which must be at least one.
func delayAfter(failures int) time.Duration {
	return backoff.Delay(initialBackOff, maxBackOff, failures-1)
}

// A backOffRecord is a Job's failures since its last success. It is remembered between reconciles, since Pods that have
// been counted are not read again and may be deleted.
type backOffRecord struct {
	lastSuccess time.Time
	failures    []podFailure // newest first
}

type podFailure struct {
	pod types.UID
	at  time.Time
}

// recallBackOff returns the remembered record. After a restart it rebuilds one from the Pods that still exist, so that
// a back-off is not cut short.
func recallBackOff(v control.View, job *batchv1.Job) backOffRecord {
	if remembered, found := control.Recall[backOffRecord](v); found {
		return remembered
	}
	var past podSets
	for _, pod := range kinds.Pods.OwnedBy(v, job.UID) {
		switch {
		case pod.Status.Phase == corev1.PodSucceeded:
			past.succeeded = append(past.succeeded, pod)
		case pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil: // or else the Job may have stopped it
			past.failed = append(past.failed, pod)
		}
	}
	return backOffRecord{}.including(past)
}

// including returns the record with the results of more Pods. A Pod that it already has is not added twice.
func (s backOffRecord) including(pods podSets) backOffRecord {
	for _, pod := range pods.succeeded {
		s.lastSuccess = later(s.lastSuccess, finishTime(pod))
	}
	failures := slices.Clone(s.failures)
	for _, pod := range pods.failed {
		if !slices.ContainsFunc(s.failures, func(known podFailure) bool { return known.pod == pod.UID }) {
			failures = append(failures, podFailure{pod.UID, finishTime(pod)})
		}
	}
	// Timestamps are whole seconds. A failure in the same second as a success is kept, or else there would be no
	// back-off at all within that second.
	failures = slices.DeleteFunc(failures, func(e podFailure) bool { return e.at.Before(s.lastSuccess) })
	slices.SortStableFunc(failures, func(a, b podFailure) int { return b.at.Compare(a.at) })
	return backOffRecord{s.lastSuccess, slices.Clone(failures[:min(len(failures), maxRememberedFailures)])}
}

func (s backOffRecord) nextTry() time.Time {
	if len(s.failures) == 0 {
		return time.Time{}
	}
	return s.failures[0].at.Add(delayAfter(len(s.failures)))
}

// finishTime estimates when a Pod finished or was deleted, since no field records that.
func finishTime(pod *corev1.Pod) time.Time {
	var end time.Time
	for _, container := range containerStatuses(pod) {
		if stopped := container.State.Terminated; stopped != nil {
			end = later(end, stopped.FinishedAt.Time)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionFalse {
			end = later(end, condition.LastTransitionTime.Time)
		}
	}
	if pod.DeletionTimestamp != nil && (end.IsZero() || !podstate.Finished(pod)) {
		end = pod.DeletionTimestamp.Add(-time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second)
	}
	return later(end, pod.CreationTimestamp.Time)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
