package simulated

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// exitTerminated is the exit code of a process that SIGTERM ended.
const exitTerminated = 143

// An order to stop says when a Pod's containers are asked to exit, and when those that have not are killed.
type order struct {
	askAt, killAt time.Time
	failure       *podstatus.Failure
}

// orderToStop returns why the Pod must end, if it must: its deadline, its deletion or its own end.
func (s *simulation) orderToStop() (o order, ordered bool) {
	pod := s.pod
	add := func(askAt time.Time, graceSeconds *int64) {
		killAt := askAt.Add(podstatus.Seconds(graceSeconds))
		if !ordered || askAt.Before(o.askAt) {
			o.askAt = askAt
		}
		if !ordered || killAt.Before(o.killAt) {
			o.killAt = killAt
		}
		ordered = true
	}
	if deadline, set := podstatus.Deadline(pod); set && s.view.Reached(deadline) {
		add(deadline, pod.Spec.TerminationGracePeriodSeconds)
		o.failure = podstatus.DeadlineExceeded()
	}
	if pod.DeletionTimestamp != nil { // it is the end of the grace period
		add(pod.DeletionTimestamp.Add(-podstatus.Seconds(pod.DeletionGracePeriodSeconds)), pod.DeletionGracePeriodSeconds)
	}
	if podstatus.Done(pod, s.seen) {
		add(s.lastExit(), pod.Spec.TerminationGracePeriodSeconds)
	}
	return o, ordered
}

// lastExit returns when the latest container ended that is not a helper.
func (s *simulation) lastExit() (last time.Time) {
	for _, c := range s.containers {
		if c.Role == podstatus.Init || c.Role == podstatus.Regular {
			last = c.exitOr(last)
		}
	}
	return last
}

// exitOr returns when the container exited, if it has and that was after t.
func (c container) exitOr(t time.Time) time.Time {
	if exit := c.Status.State.Terminated; exit != nil && exit.FinishedAt.After(t) {
		return exit.FinishedAt.Time
	}
	return t
}

// stop ends the Pod for good: first its containers together, and then its sidecars, last to first.
func (s *simulation) stop(o order) {
	if o.failure != nil {
		s.notify(control.Normal(o.failure.Reason, o.failure.Message))
	}
	stopped, turn := true, o.askAt
	for _, c := range s.containers {
		if c.Role != podstatus.Sidecar {
			stopped = s.stopContainer(c, o.askAt, o.killAt) && stopped
			turn = c.exitOr(turn)
		}
	}
	for _, c := range slices.Backward(s.containers) {
		if c.Role == podstatus.Sidecar && stopped {
			stopped = s.stopContainer(c, turn, o.killAt)
			turn = c.exitOr(turn)
		}
	}
	if stopped {
		s.seen.Stopped, s.seen.Failure = true, o.failure
		s.closeWaiting()
	}
}

// stopContainer reports whether the container is out of the way.
func (s *simulation) stopContainer(c container, askAt, killAt time.Time) bool {
	if !c.running() {
		return true
	}
	s.notify(c.note("Killing", "Stopping container "+c.Spec.Name))
	exitAt, code := askAt.Add(c.preStopSleep()).Add(c.acts.StopDelay), int32(exitTerminated)
	switch {
	case c.Role == podstatus.Ephemeral || exitAt.After(killAt) && s.view.Reached(killAt):
		s.exit(c, podstatus.ExitKilled)
	case exitAt.Equal(askAt) || s.view.Reached(exitAt): // the server's clock may be ahead of ours
		if c.RestartPolicy(s.pod) == corev1.RestartPolicyAlways {
			code = 0 // a server shuts down cleanly, but a task has not done its work
		}
		s.exit(c, code)
	default:
		s.keepRunning(c)
	}
	return !c.running()
}

func (c container) preStopSleep() time.Duration {
	if hooks := c.Spec.Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		return podstatus.Seconds(&hooks.PreStop.Sleep.Seconds)
	}
	return 0
}

func (s *simulation) closeWaiting() {
	all := make([]podstatus.Container, len(s.containers))
	for i, c := range s.containers {
		all[i] = c.Container
	}
	podstatus.CloseWaiting(all)
}
