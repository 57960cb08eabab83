package simulated

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// AssumedCompletion is the reason of the event about the end of a bare task.
const AssumedCompletion = "AssumedCompletion"

// A container pairs a container's spec and status with its simulated behaviour.
type container struct {
	podstatus.Container
	behaves behaviour.Container
	// isTask is true if it stands in for a bare task, and assumedToEnd if it ends for that reason alone.
	isTask, assumedToEnd bool
}

// syncContainer advances a container by one step. An exit ends the step, so that watchers see it before the restart.
// startAt is when the containers before it allowed it to start.
func (s *simulation) syncContainer(c container, startAt time.Time) {
	switch state := c.Status.State; {
	case state.Running != nil && c.Status.Image != c.Spec.Image:
		s.restart(c, "Container "+c.Spec.Name+" definition changed, will be restarted")
	case state.Terminated != nil && c.ShouldRestart(s.pod, state.Terminated.ExitCode):
		s.backOff(c)
	}
	if c.Status.State.Waiting != nil && s.due(c, startAt) && s.pull(c, startAt) && s.configure(c) {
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

// restartAll stops all containers if one's exit matches a rule for that, and reports whether it has. They start again
// in order, and that one after its back-off, which is the brake on a Pod that keeps doing so.
func (s *simulation) restartAll() bool {
	if !slices.ContainsFunc(s.containers, container.RestartsAll) {
		return false
	}
	s.observed.RestartingAll = true
	for _, c := range s.containers {
		switch {
		case c.Role == podstatus.Ephemeral || c.Status.State.Waiting != nil:
		case c.RestartsAll():
			s.backOff(c)
		default:
			if c.running() {
				s.recordStep(c.stopping())
				s.exit(c, podstatus.ExitKilled)
				c.Status.State.Terminated.Reason = podstatus.RestartingAllContainers
			}
			c.SetWaiting(podstatus.DefaultWaitingReason(s.pod), "")
		}
	}
	return true
}

// startsAfresh reports whether the container waits after a restart of all containers.
func (c container) startsAfresh() bool {
	last := c.Status.LastTerminationState.Terminated
	return c.Status.State.Waiting != nil && last != nil && (last.Reason == podstatus.RestartingAllContainers ||
		c.RuleFor(last.ExitCode) == corev1.ContainerRestartRuleActionRestartAllContainers)
}

func (s *simulation) start(c container) {
	if c.Status.LastTerminationState.Terminated != nil {
		c.Status.RestartCount++
	}
	c.Status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.observed.Time}}
	c.Status.Image = c.Spec.Image
	c.Status.ImageID = imageID(c.Spec.Image)
	c.Status.ContainerID = containerID(s.pod, c.Container, c.isTask)
	s.describe(c)
	s.recordStep(c.normal("Pulled", fmt.Sprintf("Container image %q already present on machine", c.Spec.Image)))
	s.recordStep(c.normal("Created", "Created container: "+c.Spec.Name))
	s.recordStep(c.normal("Started", "Started container "+c.Spec.Name))
}

// containerID identifies a container's present run. It is also the API's only record that the run began as a bare task.
func containerID(pod *corev1.Pod, c podstatus.Container, isTask bool) string {
	return fmt.Sprintf("%s%x", runtimeScheme,
		sha256.Sum256(fmt.Append(nil, pod.UID, c.Spec.Name, c.Status.RestartCount, isTask)))
}

func imageID(image string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(image))) }

// keepRunning probes a running container, or lets it exit if its time is up.
func (s *simulation) keepRunning(c container) {
	if c.behaves.RunFor != behaviour.Forever && s.view.Reached(c.Status.State.Running.StartedAt.Add(c.behaves.RunFor)) {
		s.exit(c, c.behaves.ExitCode)
		if c.assumedToEnd {
			s.recordStep(c.normal(AssumedCompletion, "Nothing ran. The container is assumed to have ended, because its Pod "+
				"has no controller and is not restarted. To keep it running, set "+behaviour.Prefix+"run-for to forever."))
		}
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
