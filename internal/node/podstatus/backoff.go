package podstatus

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/base/backoff"
)

const (
	// InitialBackOff is the shortest wait between two attempts to pull an image or to start a container.
	InitialBackOff = 10 * time.Second
	maxBackOff     = 5 * time.Minute
	// backOffResetAfter is how long a container must run for its back-off to be reset.
	backOffResetAfter = 10 * time.Minute
)

// BackOff returns the crash loop back-off of a container that has exited. The first restart is immediate, and each
// later one waits twice as long as the last. The last wait is derived from the times in the status, so it survives a
// restart of the node.
func BackOff(status *corev1.ContainerStatus) time.Duration {
	exit, earlier := status.State.Terminated, status.LastTerminationState.Terminated
	if earlier == nil || exit.FinishedAt.Sub(exit.StartedAt.Time) >= backOffResetAfter {
		return 0
	}
	delay, waited := InitialBackOff, exit.StartedAt.Sub(earlier.FinishedAt.Time)
	// The restart count bounds the doublings, because the container may also have waited for something else, such as a
	// pull.
	for n := 1; n < int(status.RestartCount) && delay <= waited && delay < maxBackOff; n++ {
		delay = backoff.Delay(InitialBackOff, maxBackOff, n)
	}
	return delay
}
