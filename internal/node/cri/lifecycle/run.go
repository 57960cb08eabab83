package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// freshPullFailure is how long a failed pull is shown as such, before the status speaks of backing off.
const freshPullFailure = 5 * time.Second

// run takes a Pod that goes on a step towards having all its containers running.
func (p *pass) run() {
	if !p.current {
		p.take(Step{Task: Task{Action: Mount}})
	}
	for _, c := range p.containers {
		if c.alive() {
			p.keep(c)
		}
	}
	prepared := p.prepareSandbox()
	// Containers start one at a time, so that a postStart hook holds back the next.
	_, starting := p.underway(Start)
	blocked := false
	for _, c := range p.containers {
		if p.wantsRun(c) {
			due := p.isDue(c)
			p.showSetback(c)
			if due && prepared && !starting && (!blocked || c.Role == podstatus.Ephemeral || p.ranHere(c)) {
				starting = p.start(c)
			}
		}
		blocked = blocked || c.Precedes() && !podstatus.Passed(c.Spec, c.Status) && !p.initialized()
	}
}

// prepareSandbox reports whether containers can start.
func (p *pass) prepareSandbox() bool {
	cleared := true
	for _, sandbox := range p.Sandboxes {
		if sandbox.ID != p.sandbox.ID || !p.sandbox.Ready {
			occupied := slices.ContainsFunc(p.Runs, func(run Run) bool { return run.alive() && run.Sandbox == sandbox.ID })
			cleared = !occupied && p.once(Step{Task: Task{StopSandbox, sandbox.ID}}) && cleared
		}
	}
	if !p.sandbox.Ready && cleared && p.mounted {
		step := Step{Task: Task{Action: CreateSandbox}}
		if p.sandbox.ID != "" {
			step.Attempt = p.sandbox.Attempt + 1
			p.notify(corev1.EventTypeNormal, "", "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")
		}
		p.take(step)
	}
	return p.seen.SandboxReady && p.mounted
}

// keep looks after a container that runs.
func (p *pass) keep(c container) {
	run, name := c.runs[0], c.Spec.Name
	stop := func(why string, grace *int64, restart bool) {
		p.stopRun(run, p.Now.Add(podstatus.Seconds(cmp.Or(grace, p.pod.Spec.TerminationGracePeriodSeconds))), why, restart, true)
	}
	mayRestart := c.RestartPolicy(p.pod) != corev1.RestartPolicyNever
	switch {
	case !p.isCurrent(run) || run.State == Unknown:
		stop("Stopping container "+name, nil, mayRestart)
	case run.Image != c.Spec.Image:
		stop("Container "+name+" definition changed, will be restarted", nil, true)
	case c.health.Doom != "":
		stop(c.health.Doom, c.health.Grace, mayRestart)
	case !p.of(run.ID).killAt.IsZero(): // its reason has passed, but it has been told
		stop("", nil, true)
	case admit.ResizeRestarts(c.Spec, &c.resources):
		stop("Container "+name+" resize requires restart", nil, true)
	case admit.Resized(c.Spec, &c.resources):
		p.take(Step{Task: Task{Resize, run.ID}, Container: name, Resources: c.Spec.Resources})
	}
}

// ranHere reports whether the container's turn has come before, in this sandbox.
func (p *pass) ranHere(c container) bool { return len(c.runs) > 0 && p.isCurrent(c.runs[0]) }

// initialized reports whether the init containers have all passed in this sandbox, whatever is left of their runs.
func (p *pass) initialized() bool {
	return slices.ContainsFunc(p.containers, func(c container) bool { return c.Role == podstatus.Regular && p.ranHere(c) })
}

func (p *pass) wantsRun(c container) bool {
	switch {
	case len(c.runs) == 0:
		return c.Role != podstatus.Init || !p.initialized()
	case c.alive():
		return false
	case c.Role == podstatus.Init && p.initialized():
		return false
	case c.Role == podstatus.Init && !p.ranHere(c): // a new sandbox is initialised anew
		return true
	}
	return p.of(c.runs[0].ID).restart || podstatus.Restarts(c.RestartPolicy(p.pod), c.runs[0].ExitCode)
}

// isDue reports whether a container's back-off is over, and has its status say so if not. A new spec ends a back-off.
func (p *pass) isDue(c container) bool {
	if len(c.runs) == 0 {
		return true
	}
	run := c.runs[0]
	exited := corev1.ContainerStatus{RestartCount: run.Attempt, State: corev1.ContainerState{Terminated: p.exit(run)}}
	if len(c.runs) > 1 {
		exited.LastTerminationState.Terminated = p.exit(c.runs[1])
	}
	delay := podstatus.BackOff(&exited)
	switch {
	case run.Image != c.Spec.Image || admit.Resized(c.Spec, &c.resources) || !p.ranHere(c):
		c.Wait(podstatus.Creating(p.pod), "")
	case delay > 0:
		p.notify(corev1.EventTypeWarning, c.FieldPath(), "BackOff", c.BackOff(p.pod, delay))
		return p.reached(run.FinishedAt.Add(delay))
	}
	return true
}

// showSetback has a container's status say why the last try to start it failed.
func (p *pass) showSetback(c container) {
	last, failed := p.setbacks[Task{Start, c.Spec.Name}]
	if !p.mounted {
		last = p.setbacks[Task{Action: Mount}]
	} else if !failed || last.image != c.Spec.Image {
		return
	}
	switch {
	case last.reason == podstatus.ErrImagePull && p.reached(last.at.Add(freshPullFailure)):
		backOff := fmt.Sprintf("Back-off pulling image %q", c.Spec.Image)
		c.Wait(podstatus.ImagePullBackOff, backOff+": "+last.reason+": "+last.message)
		p.notify(corev1.EventTypeNormal, c.FieldPath(), "BackOff", backOff)
	case last.reason != "":
		c.Wait(last.reason, last.message)
	}
}

func (p *pass) start(c container) bool {
	if slices.ContainsFunc(p.Runs, func(run Run) bool { return run.Container == c.Spec.Name && run.State == Created }) {
		return true // that one has the name, until it is removed
	}
	step := Step{Task: Task{Start, c.Spec.Name}, Container: c.Spec.Name, Sandbox: p.sandbox, Image: c.Spec.Image}
	if len(c.runs) > 0 {
		step.Attempt = c.runs[0].Attempt + 1
	}
	return p.take(step)
}
