package simulated

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// The exit codes of a process that a signal ended.
const (
	exitKilled     = 137
	exitTerminated = 143
)

// An order to stop says when a Pod's containers are asked to exit, and when those that have not are killed.
type order struct {
	askAt, killAt time.Time
	failure       *podstatus.Failure
}

// orderToStop returns why the Pod must end, if it must: its deadline, its deletion or its own end.
func (s *simulation) orderToStop() (o order, ordered bool) {
	pod := s.pod
	add := func(askAt time.Time, graceSeconds *int64) {
		killAt := askAt.Add(seconds(graceSeconds))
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
		add(pod.DeletionTimestamp.Add(-seconds(pod.DeletionGracePeriodSeconds)), pod.DeletionGracePeriodSeconds)
	}
	if podstatus.Done(pod, s.seen) {
		add(s.lastExit(), pod.Spec.TerminationGracePeriodSeconds)
	}
	return o, ordered
}

// seconds stops at a length that a Duration can hold.
func seconds(n *int64) time.Duration { return time.Duration(min(ptr.Deref(n, 0), 1<<32)) * time.Second }

// lastExit returns when the latest container ended that is not a helper.
func (s *simulation) lastExit() (last time.Time) {
	for _, c := range s.containers {
		if c.role == initial || c.role == regular {
			last = c.exitOr(last)
		}
	}
	return last
}

// exitOr returns when the container exited, if it has and that was after t.
func (c container) exitOr(t time.Time) time.Time {
	if exit := c.status.State.Terminated; exit != nil && exit.FinishedAt.After(t) {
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
		if c.role != sidecar {
			stopped = s.stopContainer(c, o.askAt, o.killAt) && stopped
			turn = c.exitOr(turn)
		}
	}
	for _, c := range slices.Backward(s.containers) {
		if c.role == sidecar && stopped {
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
	s.notify(c.note("Killing", "Stopping container "+c.spec.Name))
	exitAt, code := askAt.Add(c.preStopSleep()).Add(c.acts.StopDelay), int32(exitTerminated)
	switch {
	case c.role == ephemeral || exitAt.After(killAt) && s.view.Reached(killAt):
		s.exit(c, exitKilled)
	case exitAt.Equal(askAt) || s.view.Reached(exitAt): // the server's clock may be ahead of ours
		if s.restartPolicy(c) == corev1.RestartPolicyAlways {
			code = 0 // a server shuts down cleanly, but a task has not done its work
		}
		s.exit(c, code)
	default:
		s.keepRunning(c)
	}
	return !c.running()
}

func (c container) preStopSleep() time.Duration {
	if hooks := c.spec.Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		return seconds(&hooks.PreStop.Sleep.Seconds)
	}
	return 0
}

// closeWaiting gives a last state to the containers that were about to start. Those whose turn never
// came go on waiting.
func (s *simulation) closeWaiting() {
	blocked := false
	for _, c := range s.containers {
		switch {
		case c.status.State.Waiting == nil:
		case c.status.LastTerminationState.Terminated != nil:
			c.status.State, c.status.LastTerminationState = c.status.LastTerminationState, corev1.ContainerState{}
		case !blocked:
			blocked = c.role == initial || c.role == sidecar
			c.status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: exitKilled, Reason: "ContainerStatusUnknown", Message: "The container could not be located when the pod was terminated",
			}}
		}
		blocked = blocked || c.role == initial && !podstatus.Passed(c.spec, c.status)
	}
}
