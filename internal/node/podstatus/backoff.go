package podstatus

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// FirstBackOff is the shortest wait between two tries to pull an image or to start a container.
	FirstBackOff   = 10 * time.Second
	longestBackOff = 5 * time.Minute
	// forgivingRun is how long a container must run for its earlier exits not to count.
	forgivingRun = 10 * time.Minute
)

// BackOff returns how long a container that has exited waits for its restart: not at all the first
// time, and then twice as long as it last did. The status tells how long that was.
func BackOff(status *corev1.ContainerStatus) time.Duration {
	exit, earlier := status.State.Terminated, status.LastTerminationState.Terminated
	if earlier == nil || exit.FinishedAt.Sub(exit.StartedAt.Time) >= forgivingRun {
		return 0
	}
	delay, waited := FirstBackOff, min(exit.StartedAt.Sub(earlier.FinishedAt.Time), longestBackOff)
	// The count bounds it, since a container also waits for other things.
	for n := int32(1); n < status.RestartCount && delay <= waited; n++ {
		delay *= 2
	}
	return min(delay, longestBackOff)
}
