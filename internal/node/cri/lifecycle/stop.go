package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// An order to stop says when the containers that have not exited are killed, and why the Pod fails, if it does.
type order struct {
	killAt  time.Time
	failure *podstatus.Failure
}

// orderToStop returns why the Pod must end, if it must.
func (p *pass) orderToStop() (o order, ordered bool) {
	pod := p.pod
	o = order{p.deleteBy, p.Failure}
	if deadline, set := podstatus.Deadline(pod); set && o.failure == nil && !podstate.Finished(pod) && p.reached(deadline) {
		o.failure = podstatus.DeadlineExceeded()
	}
	// A new sandbox would mean running containers again.
	stranded := pod.Spec.RestartPolicy == corev1.RestartPolicyNever && !p.sandbox.Ready &&
		slices.ContainsFunc(p.containers, func(c container) bool { return len(c.runs) > 0 })
	endsUnasked := o.failure != nil || stranded || podstate.Finished(pod) || podstatus.Done(pod, p.seen)
	if o.killAt.IsZero() && (endsUnasked || !p.stoppingSince.IsZero()) {
		o.killAt = cmp.Or(p.stoppingSince, p.Now).Add(podstatus.Seconds(pod.Spec.TerminationGracePeriodSeconds))
	}
	return o, !o.killAt.IsZero()
}

// stop ends the Pod for good: first its containers together, and then its sidecars, last to first.
func (p *pass) stop(o order) {
	p.plan.Stopping = true
	if o.failure != nil && !podstate.Finished(p.pod) {
		p.notify(corev1.EventTypeWarning, "", o.failure.Reason, o.failure.Message)
	}
	alive := slices.DeleteFunc(slices.Clone(p.Runs), func(run Run) bool { return !run.alive() })
	if len(alive) > 0 && !p.current && !p.Gone { // a grace period can outlast a token
		p.take(Step{Task: Task{Action: Mount}})
	}
	for _, run := range alive {
		itsTurn := p.reached(o.killAt) || !slices.ContainsFunc(alive, func(other Run) bool { return p.outlives(run, other) })
		p.stopRun(run, o.killAt, "Stopping container "+run.Container, false, itsTurn)
	}
	if _, starting := p.underway(Mount, CreateSandbox, Start); starting || len(alive) > 0 {
		return
	}
	p.seen.Stopped, p.seen.Failure = true, o.failure
	all := make([]podstatus.Container, len(p.containers))
	for i, c := range p.containers {
		all[i] = c.Container
	}
	podstatus.CloseWaiting(all)
	p.release()
}

// outlives reports whether the first run is a sidecar that the second may still need.
func (p *pass) outlives(run, other Run) bool {
	rank := func(run Run) int {
		if i := slices.IndexFunc(p.containers, func(c container) bool { return c.Spec.Name == run.Container && c.Role == podstatus.Sidecar }); i >= 0 {
			return i
		}
		return len(p.containers)
	}
	return rank(run) < rank(other)
}

// stopRun calls the preStop hook at once, and stops the run after that if it is its turn. A grace only ever gets shorter.
func (p *pass) stopRun(run Run, killAt time.Time, why string, restart, itsTurn bool) {
	told := p.of(run.ID).killAt
	step := Step{Task: Task{PreStop, run.ID}, Container: run.Container, KillAt: earliest(told, killAt), Restart: restart}
	if told.IsZero() {
		step.Why = why
	}
	hooked := run.State == Running && slices.ContainsFunc(p.containers, func(c container) bool {
		return c.Spec.Name == run.Container && c.Spec.Lifecycle != nil && c.Spec.Lifecycle.PreStop != nil
	})
	if hooked && !p.done[step.Task] && !p.reached(step.KillAt) {
		if _, calling := p.busy[step.Task]; !calling {
			p.take(step)
		}
	} else if itsTurn {
		step.Action = Stop
		p.take(step)
	}
}

// release frees what a stopped Pod holds. Its runs stay for their logs, until the Pod is gone.
func (p *pass) release() {
	stopped := true
	for _, sandbox := range p.Sandboxes {
		stopped = p.once(Step{Task: Task{StopSandbox, sandbox.ID}}) && stopped
	}
	if p.plan.Idle = stopped && p.once(Step{Task: Task{Action: Unmount}}); !p.plan.Idle || !p.Gone {
		return
	}
	for _, sandbox := range p.Sandboxes {
		p.take(Step{Task: Task{RemoveSandbox, sandbox.ID}})
	}
	p.plan.Erased = len(p.Sandboxes) == 0 && p.once(Step{Task: Task{Action: Erase}}) && len(p.busy) == 0
}
