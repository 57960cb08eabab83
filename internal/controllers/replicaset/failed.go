package replicaset

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// A Pod that fails within earlyFailureWindow of its creation has failed early.
	earlyFailureWindow = time.Minute
	// keptFailures is how many such Pods are kept for debugging.
	keptFailures = 10
)

// excessFailures returns the Pods that failed early, except for the newest. A node that rejects every Pod would
// otherwise fill the cluster with them.
func excessFailures(pods []*corev1.Pod) []*corev1.Pod {
	var failed []*corev1.Pod
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && failedEarly(pod) {
			failed = append(failed, pod)
		}
	}
	slices.SortStableFunc(failed, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	return failed[min(len(failed), keptFailures):]
}

// failedEarly uses the last transition time in the Pod's status, since none records the failure itself.
func failedEarly(pod *corev1.Pod) bool {
	windowEnd := pod.CreationTimestamp.Add(earlyFailureWindow)
	return pod.Status.Phase == corev1.PodFailed &&
		!slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.LastTransitionTime.After(windowEnd)
		})
}
