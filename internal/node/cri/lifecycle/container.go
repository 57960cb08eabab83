package lifecycle

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A container is one container of the spec, with those of its instances that were started, newest first.
type container struct {
	podstatus.Container
	instances []Instance
	// health and resources are those of the newest instance.
	health    Health
	resources corev1.ResourceRequirements
}

func (c container) alive() bool { return len(c.instances) > 0 && c.instances[0].alive() }

// observeContainer collects a container's instances, and sets its status from the newest.
func (p *planner) observeContainer(base podstatus.Container) container {
	c, reported := container{Container: base}, *base.Status
	for _, instance := range p.Instances {
		if instance.Container == c.Spec.Name && instance.State != Created {
			c.instances = append(c.instances, instance)
		}
	}
	_, reportedID, _ := strings.Cut(reported.ContainerID, "://")
	if reportedID != "" && !c.alive() && (len(c.instances) == 0 || c.instances[0].Attempt < reported.RestartCount) {
		c.instances = slices.Insert(c.instances, 0, p.lostInstance(reportedID, reported))
	}
	*c.Status = corev1.ContainerStatus{Name: c.Spec.Name, VolumeMounts: podstatus.MountStatuses(c.Spec)}
	if len(c.instances) == 0 {
		c.SetWaiting(podstatus.DefaultWaitingReason(p.pod), "")
		return c
	}
	instance := c.instances[0]
	state := p.stateOf(instance.ID)
	c.resources = ptr.Deref(state.resources, instance.Resources)
	// Keep what an earlier agent reported, until a probe or a resize says otherwise.
	if instance.ID == reportedID {
		c.health = Health{Started: ptr.Deref(reported.Started, false), Ready: reported.Ready}
		c.resources = ptr.Deref(cmp.Or(state.resources, reported.Resources), instance.Resources)
	}
	c.health = ptr.Deref(state.health, c.health)

	status := c.Status
	status.ContainerID = p.containerID(instance.ID)
	status.RestartCount = instance.Attempt
	status.Image = instance.Image
	status.ImageID = instance.ImageID
	if c.Role != podstatus.Ephemeral {
		status.Resources, status.AllocatedResources = &c.resources, c.Spec.Resources.Requests
	}
	if len(c.instances) > 1 && c.instances[1].State == Exited {
		status.LastTerminationState.Terminated = p.exit(c.instances[1])
	} else if last := reported.LastTerminationState.Terminated; last != nil && last.ContainerID != status.ContainerID {
		status.LastTerminationState.Terminated = last
	}
	if instance.alive() {
		started := instance.State == Running && (c.Spec.StartupProbe == nil || c.health.Started)
		serves := c.Role == podstatus.Regular || c.Role == podstatus.Sidecar
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: apiTime(instance.StartedAt)}
		healthy := instance.State == Running && p.inReadySandbox(instance) && c.health.KillReason == ""
		status.Started = &started
		status.Ready = started && serves && healthy && (c.Spec.ReadinessProbe == nil || c.health.Ready)
		if healthy {
			p.plan.ToProbe = append(p.plan.ToProbe, instance)
		}
		return c
	}
	status.State.Terminated = p.exit(instance)
	status.Started, status.Ready = new(false), c.Role == podstatus.Init && instance.ExitCode == 0
	if state.restart { // the agent stopped it for a restart, so its exit must not end the Pod
		c.SetWaiting(podstatus.DefaultWaitingReason(p.pod), "")
	}
	return c
}

// inReadySandbox reports whether the instance is in the Pod's newest sandbox, and that sandbox is ready.
func (p *planner) inReadySandbox(instance Instance) bool {
	return p.sandbox.Ready && instance.Sandbox == p.sandbox.ID
}

func (p *planner) containerID(id string) string { return p.Runtime + "://" + id }

func (p *planner) exit(instance Instance) *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{
		ContainerID: p.containerID(instance.ID),
		ExitCode:    instance.ExitCode,
		Reason:      instance.Reason,
		Message:     instance.Message,
		StartedAt:   apiTime(instance.StartedAt),
		FinishedAt:  apiTime(instance.FinishedAt),
	}
}

// lostInstance rebuilds, from the Pod's status, an instance of which the runtime has lost its record. Without it, a
// container that must run only once would run again.
func (p *planner) lostInstance(id string, reported corev1.ContainerStatus) Instance {
	exit := cmp.Or(reported.State.Terminated, reported.LastTerminationState.Terminated, podstatus.UnknownTermination())
	if running := reported.State.Running; running != nil {
		// It counts as having run until its loss was noticed, because back-offs and a Job's times are measured from its
		// end.
		exit = podstatus.UnknownTermination()
		exit.StartedAt, exit.FinishedAt = running.StartedAt, apiTime(cmp.Or(p.stateOf(id).lostAt, p.Now))
		p.plan.Lost = append(p.plan.Lost, id)
	}
	return Instance{
		ID:         id,
		Container:  reported.Name,
		Attempt:    reported.RestartCount,
		State:      Exited,
		Image:      reported.Image,
		ImageID:    reported.ImageID,
		StartedAt:  exit.StartedAt.Time,
		FinishedAt: exit.FinishedAt.Time,
		ExitCode:   exit.ExitCode,
		Reason:     exit.Reason,
		Message:    exit.Message,
	}
}
