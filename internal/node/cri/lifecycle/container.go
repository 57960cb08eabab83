package lifecycle

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A container is one of the spec, with its runs that were started, newest first.
type container struct {
	podstatus.Container
	runs []Run
	// health and resources are those of the newest.
	health    Health
	resources corev1.ResourceRequirements
}

func (c container) alive() bool { return len(c.runs) > 0 && c.runs[0].alive() }

// describe gives a container the status of its newest run.
func (p *pass) describe(of podstatus.Container) container {
	c, reported := container{Container: of}, *of.Status
	for _, run := range p.Runs {
		if run.Container == c.Spec.Name && run.State != Created {
			c.runs = append(c.runs, run)
		}
	}
	_, reportedID, _ := strings.Cut(reported.ContainerID, "://")
	if reportedID != "" && !c.alive() && (len(c.runs) == 0 || c.runs[0].Attempt < reported.RestartCount) {
		c.runs = slices.Insert(c.runs, 0, p.recall(reportedID, reported))
	}
	*c.Status = corev1.ContainerStatus{Name: c.Spec.Name, VolumeMounts: mountStatuses(c.Spec)}
	if len(c.runs) == 0 {
		c.Wait(podstatus.Creating(p.pod), "")
		return c
	}
	run := c.runs[0]
	notes := p.of(run.ID)
	c.resources = ptr.Deref(notes.resources, run.Resources)
	if run.ID == reportedID { // what an earlier agent found holds until there is news
		c.health = Health{Started: ptr.Deref(reported.Started, false), Ready: reported.Ready}
		c.resources = ptr.Deref(cmp.Or(notes.resources, reported.Resources), run.Resources)
	}
	c.health = ptr.Deref(notes.health, c.health)

	status := c.Status
	status.ContainerID, status.RestartCount, status.Image, status.ImageID = p.qualified(run.ID), run.Attempt, run.Image, run.ImageID
	if c.Role != podstatus.Ephemeral {
		status.Resources, status.AllocatedResources = &c.resources, c.Spec.Resources.Requests
	}
	if len(c.runs) > 1 && c.runs[1].State == Exited {
		status.LastTerminationState.Terminated = p.exit(c.runs[1])
	} else if last := reported.LastTerminationState.Terminated; last != nil && last.ContainerID != status.ContainerID {
		status.LastTerminationState.Terminated = last
	}
	if run.alive() {
		started := run.State == Running && (c.Spec.StartupProbe == nil || c.health.Started)
		serves := c.Role == podstatus.Regular || c.Role == podstatus.Sidecar
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: stored(run.StartedAt)}
		sound := run.State == Running && p.isCurrent(run) && c.health.Doom == ""
		status.Started, status.Ready = &started, started && serves && sound && (c.Spec.ReadinessProbe == nil || c.health.Ready)
		if sound {
			p.plan.Probed = append(p.plan.Probed, run)
		}
		return c
	}
	status.State.Terminated = p.exit(run)
	status.Started, status.Ready = new(false), c.Role == podstatus.Init && run.ExitCode == 0
	if notes.restart { // its exit says nothing about the Pod
		c.Wait(podstatus.Creating(p.pod), "")
	}
	return c
}

// isCurrent reports whether the run is in the sandbox that works.
func (p *pass) isCurrent(run Run) bool { return p.sandbox.Ready && run.Sandbox == p.sandbox.ID }

func (p *pass) qualified(id string) string { return p.Runtime + "://" + id }

func (p *pass) exit(run Run) *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{
		ContainerID: p.qualified(run.ID), ExitCode: run.ExitCode, Reason: run.Reason, Message: run.Message,
		StartedAt: stored(run.StartedAt), FinishedAt: stored(run.FinishedAt),
	}
}

// recall stands in for a run that was reported, and of which the runtime has lost its record. Without it, a container
// that must run only once would run again.
func (p *pass) recall(id string, reported corev1.ContainerStatus) Run {
	exit := cmp.Or(reported.State.Terminated, reported.LastTerminationState.Terminated, podstatus.Unlocated())
	if running := reported.State.Running; running != nil {
		// It counts as having run until it was missed, since back-offs and a Job's times go by its end.
		exit = podstatus.Unlocated()
		exit.StartedAt, exit.FinishedAt = running.StartedAt, stored(cmp.Or(p.of(id).missedAt, p.Now))
		p.plan.Missed = append(p.plan.Missed, id)
	}
	return Run{
		ID: id, Container: reported.Name, Attempt: reported.RestartCount, State: Exited, Image: reported.Image, ImageID: reported.ImageID,
		StartedAt: exit.StartedAt.Time, FinishedAt: exit.FinishedAt.Time, ExitCode: exit.ExitCode, Reason: exit.Reason, Message: exit.Message,
	}
}

func mountStatuses(c *corev1.Container) (statuses []corev1.VolumeMountStatus) {
	for _, mount := range c.VolumeMounts {
		status := corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mount.ReadOnly {
			status.RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
		}
		if ptr.Deref(mount.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled {
			status.RecursiveReadOnly = mount.RecursiveReadOnly
		}
		statuses = append(statuses, status)
	}
	return statuses
}
