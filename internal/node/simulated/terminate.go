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

// A termination says when a Pod's containers get SIGTERM, when the remaining ones are killed, and why the Pod fails, if
// it does.
type termination struct {
	signalAt, killAt time.Time
	// notBefore is when the cluster's pace lets a deleted Pod end.
	notBefore time.Time
	failure   *podstatus.Failure
}

// shouldTerminate reports whether the Pod must terminate, and when. It must if its deadline has passed, it is deleted,
// or its containers have ended.
func (s *simulation) shouldTerminate() (t termination, terminating bool) {
	pod := s.pod
	add := func(signalAt time.Time, graceSeconds *int64) {
		killAt := signalAt.Add(podstatus.Seconds(graceSeconds))
		if !terminating || signalAt.Before(t.signalAt) {
			t.signalAt = signalAt
		}
		if !terminating || killAt.Before(t.killAt) {
			t.killAt = killAt
		}
		terminating = true
	}
	if deadline, set := podstatus.Deadline(pod); set && s.view.Reached(deadline) {
		add(deadline, pod.Spec.TerminationGracePeriodSeconds)
		t.failure = podstatus.DeadlineExceeded()
	}
	if pod.DeletionTimestamp != nil { // deletionTimestamp is the end of the grace period
		grace := podstatus.Seconds(pod.DeletionGracePeriodSeconds)
		deletedAt := pod.DeletionTimestamp.Add(-grace)
		add(deletedAt, pod.DeletionGracePeriodSeconds)
		if pace := min(s.node.settings.Pace.Stop, grace); pace > 0 {
			t.notBefore = s.node.sightings.timeOf(moment{pod: pod.UID, deletion: true}, deletedAt).Add(pace)
		}
	}
	if podstatus.Done(pod, s.observed) {
		add(s.lastExit(), pod.Spec.TerminationGracePeriodSeconds)
	}
	return t, terminating
}

// lastExit returns when the last init or regular container exited.
func (s *simulation) lastExit() (last time.Time) {
	for _, c := range s.containers {
		if c.Role == podstatus.Init || c.Role == podstatus.Regular {
			last = c.laterOfExitAnd(last)
		}
	}
	return last
}

// laterOfExitAnd returns the later of t and the container's exit, if it has exited.
func (c container) laterOfExitAnd(t time.Time) time.Time {
	if exit := c.Status.State.Terminated; exit != nil && exit.FinishedAt.After(t) {
		return exit.FinishedAt.Time
	}
	return t
}

// terminate stops the other containers together, and then the sidecars in reverse order.
func (s *simulation) terminate(t termination) {
	if t.failure != nil {
		s.recordState(control.Normal(t.failure.Reason, t.failure.Message))
	}
	if !s.view.Reached(t.notBefore) {
		for _, c := range s.containers {
			if c.running() && c.Role != podstatus.Sidecar {
				s.recordState(c.stopping())
			}
		}
		return
	}
	stopped, nextAt := true, t.signalAt
	for _, c := range s.containers {
		if c.Role != podstatus.Sidecar {
			stopped = s.stopContainer(c, t.signalAt, t.killAt) && stopped
			nextAt = c.laterOfExitAnd(nextAt)
		}
	}
	for _, c := range slices.Backward(s.containers) {
		if c.Role == podstatus.Sidecar && stopped {
			stopped = s.stopContainer(c, nextAt, t.killAt)
			nextAt = c.laterOfExitAnd(nextAt)
		}
	}
	if stopped {
		s.observed.Stopped, s.observed.Failure = true, t.failure
		s.terminateWaiting()
	}
}

// stopContainer advances the stop of a container, and reports whether it no longer runs.
func (s *simulation) stopContainer(c container, signalAt, killAt time.Time) bool {
	if !c.running() {
		return true
	}
	s.recordState(c.stopping())
	exitAt, code := signalAt.Add(c.preStopSleep()).Add(c.behaves.StopDelay), int32(exitTerminated)
	switch {
	case c.Role == podstatus.Ephemeral || exitAt.After(killAt) && s.view.Reached(killAt):
		s.exit(c, podstatus.ExitKilled)
	case exitAt.Equal(signalAt) || s.view.Reached(exitAt): // the server's clock may be ahead of ours
		if c.RestartPolicy(s.pod) == corev1.RestartPolicyAlways {
			code = 0 // a server shuts down cleanly, but a task has not done its work
		}
		s.exit(c, code)
	default:
		s.keepRunning(c)
	}
	return !c.running()
}

func (c container) stopping() control.Event {
	return c.normal("Killing", "Stopping container "+c.Spec.Name)
}

func (c container) preStopSleep() time.Duration {
	if hooks := c.Spec.Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		return podstatus.Seconds(&hooks.PreStop.Sleep.Seconds)
	}
	return 0
}

func (s *simulation) terminateWaiting() {
	all := make([]podstatus.Container, len(s.containers))
	for i, c := range s.containers {
		all[i] = c.Container
	}
	podstatus.TerminateWaiting(all)
}
