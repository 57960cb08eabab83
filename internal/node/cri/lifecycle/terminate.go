package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A termination says when a Pod's remaining containers are killed, and why the Pod fails, if it does.
type termination struct {
	killAt  time.Time
	failure *podstatus.Failure
}

// shouldTerminate reports whether the Pod must terminate, and how.
func (p *planner) shouldTerminate() (t termination, terminating bool) {
	pod := p.pod
	t = termination{p.deleteBy, p.Failure}
	if deadline, set := podstatus.Deadline(pod); set && t.failure == nil && !podstate.Finished(pod) && p.reached(deadline) {
		t.failure = podstatus.DeadlineExceeded()
	}
	// With restartPolicy Never a lost sandbox ends the Pod, because a new one would mean running its containers again.
	comesBack := func(c container) bool {
		code := int32(podstatus.ExitKilled)
		if exit := c.Status.State.Terminated; exit != nil {
			code = exit.ExitCode
		}
		return c.Role == podstatus.Regular && c.ShouldRestart(pod, code)
	}
	sandboxLost := pod.Spec.RestartPolicy == corev1.RestartPolicyNever && !p.sandbox.Ready &&
		!slices.ContainsFunc(p.containers, comesBack) &&
		slices.ContainsFunc(p.containers, func(c container) bool { return len(c.instances) > 0 })
	endsByItself := t.failure != nil || sandboxLost || podstate.Finished(pod) || podstatus.Done(pod, p.observed)
	if t.killAt.IsZero() && (endsByItself || !p.terminatingSince.IsZero()) {
		t.killAt = cmp.Or(p.terminatingSince, p.Now).Add(podstatus.Seconds(pod.Spec.TerminationGracePeriodSeconds))
	}
	return t, !t.killAt.IsZero()
}

// terminate plans for a terminating Pod. It stops the other containers together, and then the sidecars in reverse
// order.
func (p *planner) terminate(t termination) {
	p.plan.Terminating = true
	if t.failure != nil && !podstate.Finished(p.pod) {
		p.addEvent(corev1.EventTypeWarning, "", t.failure.Reason, t.failure.Message)
	}
	alive := slices.DeleteFunc(slices.Clone(p.Instances), func(instance Instance) bool { return !instance.alive() })
	// Volumes are still refreshed, because a grace period can outlast a token.
	if len(alive) > 0 && !p.volumesCurrent && !p.Gone {
		p.addStep(Step{Task: Task{Action: Mount}})
	}
	for _, instance := range alive {
		itsTurn := p.reached(t.killAt) ||
			!slices.ContainsFunc(alive, func(other Instance) bool { return p.outlives(instance, other) })
		p.stopInstance(instance, t.killAt, "Stopping container "+instance.Container, false, itsTurn)
	}
	if _, starting := p.findInFlight(Mount, CreateSandbox, Start); starting || len(alive) > 0 {
		return
	}
	p.observed.Stopped, p.observed.Failure = true, t.failure
	all := make([]podstatus.Container, len(p.containers))
	for i, c := range p.containers {
		all[i] = c.Container
	}
	podstatus.TerminateWaiting(all)
	p.release()
}

// outlives reports whether instance is a sidecar that must keep running until other has stopped.
func (p *planner) outlives(instance, other Instance) bool {
	rank := func(instance Instance) int {
		if i := slices.IndexFunc(p.containers, func(c container) bool {
			return c.Spec.Name == instance.Container && c.Role == podstatus.Sidecar
		}); i >= 0 {
			return i
		}
		return len(p.containers)
	}
	return rank(instance) < rank(other)
}

// stopInstance calls the preStop hook at once, and after that stops the instance if itsTurn is true. A grace period
// that has begun can only get shorter.
func (p *planner) stopInstance(instance Instance, killAt time.Time, message string, restart, itsTurn bool) {
	previousKillAt := p.stateOf(instance.ID).killAt
	step := Step{
		Task:      Task{PreStop, instance.ID},
		Container: instance.Container,
		KillAt:    earliest(previousKillAt, killAt),
		Restart:   restart,
	}
	if previousKillAt.IsZero() {
		step.KillMessage = message
	}
	hasPreStop := instance.State == Running && slices.ContainsFunc(p.containers, func(c container) bool {
		return c.Spec.Name == instance.Container && c.Spec.Lifecycle != nil && c.Spec.Lifecycle.PreStop != nil
	})
	if hasPreStop && !p.done[step.Task] && !p.reached(step.KillAt) {
		if _, calling := p.inFlight[step.Task]; !calling {
			p.addStep(step)
		}
	} else if itsTurn {
		step.Action = Stop
		p.addStep(step)
	}
}

// release stops the sandboxes and unmounts the volumes of a Pod whose containers have stopped. Its instances stay, for
// their logs, until the Pod is gone from the API.
func (p *planner) release() {
	stopped := true
	for _, sandbox := range p.Sandboxes {
		stopped = p.ensureDone(Step{Task: Task{StopSandbox, sandbox.ID}}) && stopped
	}
	p.plan.Terminated = stopped && p.ensureDone(Step{Task: Task{Action: Unmount}})
	if !p.plan.Terminated || !p.Gone {
		return
	}
	for _, sandbox := range p.Sandboxes {
		p.addStep(Step{Task: Task{RemoveSandbox, sandbox.ID}})
	}
	p.plan.CleanedUp = len(p.Sandboxes) == 0 && p.ensureDone(Step{Task: Task{Action: RemovePodDir}}) && len(p.inFlight) == 0
}
