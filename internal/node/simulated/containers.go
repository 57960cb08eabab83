package simulated

import (
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/behaviour"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A container pairs a spec with the status that the simulation edits.
type container struct {
	spec   *corev1.Container
	status *corev1.ContainerStatus
	role   role
	acts   behaviour.Container
}

type role int

const (
	initial role = iota
	sidecar
	regular
	ephemeral
)

// run takes a container one step. An exit ends the step, so that watchers see it before the restart.
func (s *simulation) run(c container, turn time.Time) {
	switch state := c.status.State; {
	case state.Running != nil && c.status.Image != c.spec.Image:
		s.replace(c, "Container "+c.spec.Name+" definition changed, will be restarted")
	case state.Terminated != nil && podstatus.Restarts(s.restartPolicy(c), state.Terminated.ExitCode):
		s.backOff(c)
	}
	if c.status.State.Waiting != nil && s.due(c, turn) && s.pull(c, turn) && s.configure(c) {
		s.start(c)
	}
	if c.running() {
		s.keepRunning(c)
	}
}

func (s *simulation) restartPolicy(c container) corev1.RestartPolicy {
	switch policy := s.pod.Spec.RestartPolicy; {
	case c.role == sidecar:
		return corev1.RestartPolicyAlways
	case c.role == ephemeral:
		return corev1.RestartPolicyNever
	case c.role == initial && policy == corev1.RestartPolicyAlways:
		return corev1.RestartPolicyOnFailure
	default:
		return policy
	}
}

// replace stops a container so that it starts again at once, whatever its restart policy.
func (s *simulation) replace(c container, why string) {
	s.tell(c.note("Killing", why))
	s.exit(c, 0)
	c.wait(s.creating(), "")
}

func (s *simulation) start(c container) {
	if c.status.LastTerminationState.Terminated != nil {
		c.status.RestartCount++
	}
	c.status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.seen.Time}}
	c.status.Image = c.spec.Image
	c.status.ImageID = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(c.spec.Image)))
	c.status.ContainerID = fmt.Sprintf("%s%x", runtimeScheme, sha256.Sum256(fmt.Append(nil, s.pod.UID, c.spec.Name, c.status.RestartCount)))
	if c.status.Resources == nil && c.role != ephemeral {
		c.allocate()
	}
	s.tell(c.note("Pulled", fmt.Sprintf("Container image %q already present on machine", c.spec.Image)))
	s.tell(c.note("Created", "Created container: "+c.spec.Name))
	s.tell(c.note("Started", "Started container "+c.spec.Name))
}

// keepRunning probes a running container, or lets it exit if its time is up.
func (s *simulation) keepRunning(c container) {
	if c.acts.RunFor != behaviour.Forever && s.view.Reached(c.status.State.Running.StartedAt.Add(c.acts.RunFor)) {
		s.exit(c, c.acts.ExitCode)
		return
	}
	tried := func(probe *corev1.Probe) bool { return probe == nil || s.view.Reached(c.firstTry(probe)) }
	started := tried(c.spec.StartupProbe)
	probed := started && (c.role == regular || c.role == sidecar) && tried(c.spec.ReadinessProbe)
	c.status.Started, c.status.Ready = &started, probed && c.acts.Ready
	if probed && !c.acts.Ready {
		s.notify(c.warning("Unhealthy", "Readiness probe failed: the simulated container is told not to be ready"))
	}
}

func (s *simulation) exit(c container, code int32) {
	reason := "Completed"
	if code != 0 {
		reason = "Error"
	}
	c.status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, ContainerID: c.status.ContainerID,
		StartedAt: c.status.State.Running.StartedAt, FinishedAt: s.seen.Time,
	}}
	c.status.Started, c.status.Ready = new(false), c.role == initial && code == 0
}

func (c container) running() bool { return c.status.State.Running != nil }

// firstTry returns when a running container is first probed.
func (c container) firstTry(probe *corev1.Probe) time.Time {
	started := c.status.State.Running.StartedAt.Time
	if probe == nil {
		return started
	}
	return started.Add(time.Duration(probe.InitialDelaySeconds) * time.Second)
}

// wait keeps an exit as the last state.
func (c container) wait(reason, message string) {
	if c.status.State.Terminated != nil {
		c.status.LastTerminationState = c.status.State
	}
	c.status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	c.status.Image, c.status.Started, c.status.Ready = c.spec.Image, new(false), false
}

func (c container) note(reason, message string) control.Event {
	return c.event(control.Normal(reason, message))
}

func (c container) warning(reason, message string) control.Event {
	return c.event(control.Warning(reason, message))
}

func (c container) event(event control.Event) control.Event {
	list := "initContainers"
	switch c.role {
	case regular:
		list = "containers"
	case ephemeral:
		list = "ephemeralContainers"
	}
	event.FieldPath = "spec." + list + "{" + c.spec.Name + "}"
	return event
}
