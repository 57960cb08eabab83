package simulated

import (
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// A container pairs a container's spec and status with its simulated behaviour.
type container struct {
	podstatus.Container
	behaves behaviour.Container
}

// syncContainer advances a container by one step. An exit ends the step, so that watchers see it before the restart.
// startAt is when the containers before it allowed it to start.
func (s *simulation) syncContainer(c container, startAt time.Time) {
	switch state := c.Status.State; {
	case state.Running != nil && c.Status.Image != c.Spec.Image:
		s.restart(c, "Container "+c.Spec.Name+" definition changed, will be restarted")
	case state.Terminated != nil && podstatus.ShouldRestart(c.RestartPolicy(s.pod), state.Terminated.ExitCode):
		s.backOff(c)
	}
	if c.Status.State.Waiting != nil && s.due(c, startAt) && s.pull(c, startAt) && s.checkEnvironment(c) {
		s.start(c)
	}
	if c.running() {
		s.keepRunning(c)
	}
}

// restart stops a container so that it starts again at once, whatever its restart policy.
func (s *simulation) restart(c container, why string) {
	s.recordStep(c.normal("Killing", why))
	s.exit(c, 0)
	c.SetWaiting(podstatus.DefaultWaitingReason(s.pod), "")
}

func (s *simulation) start(c container) {
	if c.Status.LastTerminationState.Terminated != nil {
		c.Status.RestartCount++
	}
	c.Status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.observed.Time}}
	c.Status.Image = c.Spec.Image
	c.Status.ImageID = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(c.Spec.Image)))
	c.Status.ContainerID = fmt.Sprintf("%s%x", runtimeScheme,
		sha256.Sum256(fmt.Append(nil, s.pod.UID, c.Spec.Name, c.Status.RestartCount)))
	if c.Status.Resources == nil && c.Role != podstatus.Ephemeral {
		c.allocate()
	}
	s.recordStep(c.normal("Pulled", fmt.Sprintf("Container image %q already present on machine", c.Spec.Image)))
	s.recordStep(c.normal("Created", "Created container: "+c.Spec.Name))
	s.recordStep(c.normal("Started", "Started container "+c.Spec.Name))
}

// keepRunning probes a running container, or lets it exit if its time is up.
func (s *simulation) keepRunning(c container) {
	if c.behaves.RunFor != behaviour.Forever && s.view.Reached(c.Status.State.Running.StartedAt.Add(c.behaves.RunFor)) {
		s.exit(c, c.behaves.ExitCode)
		return
	}
	tried := func(probe *corev1.Probe) bool { return probe == nil || s.view.Reached(c.firstProbeAt(probe)) }
	started := tried(c.Spec.StartupProbe)
	probed := started && (c.Role == podstatus.Regular || c.Role == podstatus.Sidecar) && tried(c.Spec.ReadinessProbe)
	c.Status.Started, c.Status.Ready = &started, probed && c.behaves.Ready
	if probed && !c.behaves.Ready {
		s.recordState(c.warning("Unhealthy", "Readiness probe failed: the simulated container is told not to be ready"))
	}
}

func (s *simulation) exit(c container, code int32) {
	reason := "Completed"
	if code != 0 {
		reason = "Error"
	}
	c.Status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, ContainerID: c.Status.ContainerID,
		StartedAt: c.Status.State.Running.StartedAt, FinishedAt: s.observed.Time,
	}}
	c.Status.Started, c.Status.Ready = new(false), c.Role == podstatus.Init && code == 0
}

func (c container) running() bool { return c.Status.State.Running != nil }

// firstProbeAt returns when a running container is first probed.
func (c container) firstProbeAt(probe *corev1.Probe) time.Time {
	started := c.Status.State.Running.StartedAt.Time
	if probe == nil {
		return started
	}
	return started.Add(time.Duration(probe.InitialDelaySeconds) * time.Second)
}

func (c container) normal(reason, message string) control.Event {
	return c.event(control.Normal(reason, message))
}

func (c container) warning(reason, message string) control.Event {
	return c.event(control.Warning(reason, message))
}

func (c container) event(event control.Event) control.Event {
	event.FieldPath = c.FieldPath()
	return event
}
