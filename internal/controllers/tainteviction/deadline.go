package tainteviction

import (
	"math"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
)

// maxTolerationSeconds is the most seconds that a Duration can hold.
const maxTolerationSeconds = int64(math.MaxInt64 / time.Second)

// startTimes returns when each taint began, which is its timeAdded. A taint that has none, as from kubectl, or one in
// the future, begins when it is first seen.
func startTimes(taints []corev1.Taint, known map[string]time.Time, now time.Time) map[string]time.Time {
	since := make(map[string]time.Time, len(taints))
	for _, taint := range taints {
		start, seen := known[taint.Key]
		if !seen {
			start = now
		}
		if added := taint.TimeAdded; added != nil && !added.After(now) {
			start = added.Time
		}
		since[taint.Key] = start
	}
	return since
}

// evictionTime returns when the first of the Pod's tolerations runs out. For each taint, the first one that matches
// counts.
func evictionTime(pod *corev1.Pod, taints []corev1.Taint, since map[string]time.Time) (deadline time.Time, limited bool) {
	for _, taint := range taints {
		i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(logr.Discard(), &taint, true)
		})
		if i < 0 {
			return time.Time{}, true
		}
		seconds := pod.Spec.Tolerations[i].TolerationSeconds
		if seconds == nil {
			continue
		}
		tolerated := time.Duration(min(max(*seconds, 0), maxTolerationSeconds)) * time.Second
		end := later(since[taint.Key], scheduledAt(pod)).Add(tolerated)
		if !limited || end.Before(deadline) {
			deadline, limited = end, true
		}
	}
	return deadline, limited
}

// scheduledAt is when the Pod came to its node.
func scheduledAt(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionTrue {
			return later(condition.LastTransitionTime.Time, pod.CreationTimestamp.Time)
		}
	}
	return pod.CreationTimestamp.Time
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Deadline returns when a Pod has to leave its node, if ever. A taint that does not say when it was added counts from
// now.
func Deadline(pod *corev1.Pod, node *corev1.Node, now time.Time) (deadline time.Time, limited bool) {
	taints := noExecuteTaints(node)
	return evictionTime(pod, taints, startTimes(taints, nil, now))
}
