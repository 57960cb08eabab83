package replicaset

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/podstate"
)

// A node that rejects every Pod would have them replaced as fast as the server can write. The Failed
// Pods themselves are the memory that slows this down, so a restart does not release the brake.
const (
	// A Pod that fails within shortLife of its creation has failed early.
	shortLife = time.Minute

	firstPause   = time.Second
	longestPause = 5 * time.Minute
	// streakGap is how long it takes for an early failure to be forgiven.
	streakGap = 2 * longestPause

	// keptFailures is enough rounds to reach longestPause.
	keptFailures = 10
	// alarmingStreak is how many rounds must fail before a condition tells of it.
	alarmingStreak = 3
)

// earlyFailures are a herd's Pods that failed early. Those created in the same second are one round.
type earlyFailures struct {
	// streak has one Pod for each of the latest rounds that failed in a row, newest first.
	streak []*corev1.Pod
	// excess are those that are not worth keeping.
	excess []*corev1.Pod
}

func earlyFailuresAmong(pods []*corev1.Pod) (f earlyFailures) {
	var failed []*corev1.Pod
	var lastSuccess time.Time
	for _, pod := range pods {
		switch {
		case failedEarly(pod):
			failed = append(failed, pod)
		case podstate.Active(pod) && podstate.Ready(pod) && pod.CreationTimestamp.After(lastSuccess):
			lastSuccess = pod.CreationTimestamp.Time
		}
	}
	slices.SortStableFunc(failed, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })

	var others []*corev1.Pod
	for _, pod := range failed {
		if !pod.CreationTimestamp.Time.Before(lastSuccess) && f.extendedBy(pod) {
			f.streak = append(f.streak, pod)
		} else {
			others = append(others, pod)
		}
	}
	f.excess = slices.DeleteFunc(slices.Concat(f.streak, others)[min(len(failed), keptFailures):], func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil
	})
	return f
}

// extendedBy reports whether an older Pod is of the round before the streak's first.
func (f earlyFailures) extendedBy(pod *corev1.Pod) bool {
	if len(f.streak) == 0 {
		return true
	}
	gap := f.streak[len(f.streak)-1].CreationTimestamp.Sub(pod.CreationTimestamp.Time)
	return gap > 0 && gap <= streakGap
}

// failedEarly goes by the last time in the Pod's status, since none records the failure itself.
func failedEarly(pod *corev1.Pod) bool {
	grownUp := pod.CreationTimestamp.Add(shortLife)
	return pod.Status.Phase == corev1.PodFailed &&
		!slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.LastTransitionTime.After(grownUp) })
}

// nextTry is the earliest time for new Pods.
func (f earlyFailures) nextTry() time.Time {
	if len(f.streak) == 0 {
		return time.Time{}
	}
	pause := firstPause << (min(len(f.streak), keptFailures) - 1)
	return f.streak[0].CreationTimestamp.Add(min(pause, longestPause))
}

func (f earlyFailures) trouble() *trouble {
	if len(f.streak) < alarmingStreak {
		return nil
	}
	message := "New Pods keep failing, so they are replaced more slowly"
	for _, detail := range []string{f.streak[0].Status.Reason, f.streak[0].Status.Message} {
		if detail != "" {
			message += ": " + detail
		}
	}
	return &trouble{"PodsFailing", message}
}
