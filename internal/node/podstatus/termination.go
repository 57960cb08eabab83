package podstatus

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ExitKilled is the exit code of a process that SIGKILL ended.
const ExitKilled = 137

// UnknownTermination returns the terminated state of a container of which the node has no record.
func UnknownTermination() *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{
		ExitCode: ExitKilled,
		Reason:   "ContainerStatusUnknown",
		Message:  "The container could not be located when the pod was terminated",
	}
}

// TerminateWaiting gives a terminated state to the containers of a stopped Pod that were about to start. Those that an
// init container was holding back stay waiting.
func TerminateWaiting(containers []Container) {
	blocked := false
	for _, c := range containers {
		switch {
		case c.Status.State.Waiting == nil:
		case c.Status.LastTerminationState.Terminated != nil:
			c.Status.State, c.Status.LastTerminationState = c.Status.LastTerminationState, corev1.ContainerState{}
		case !blocked:
			blocked = c.IsInitContainer()
			c.Status.State = corev1.ContainerState{Terminated: UnknownTermination()}
		}
		blocked = blocked || c.Role == Init && !InitDone(c.Spec, c.Status)
	}
}

// Seconds converts seconds to a Duration. It takes nil as 0, and caps the value so that it cannot overflow.
func Seconds(n *int64) time.Duration { return time.Duration(min(ptr.Deref(n, 0), 1<<32)) * time.Second }

// AwaitsFinalDelete reports whether a finished Pod is waiting for its node to delete it with a grace period of 0.
func AwaitsFinalDelete(pod *corev1.Pod) bool {
	// A grace period of 0 does not prove that the final delete is done. The API server stores that and then removes the
	// Pod, and can be killed in between.
	onlyFinalizersHoldIt := ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 && len(pod.Finalizers) > 0
	return pod.DeletionTimestamp != nil && !onlyFinalizersHoldIt
}

// DeadlineExceeded is the failure of a Pod that has reached its Deadline.
func DeadlineExceeded() *Failure {
	return &Failure{"DeadlineExceeded", "Pod was active on the node longer than the specified deadline"}
}

// Deadline returns when the Pod's activeDeadlineSeconds run out, if it has them and has started.
func Deadline(pod *corev1.Pod) (deadline time.Time, set bool) {
	if pod.Spec.ActiveDeadlineSeconds == nil || pod.Status.StartTime == nil {
		return time.Time{}, false
	}
	return pod.Status.StartTime.Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second), true
}
