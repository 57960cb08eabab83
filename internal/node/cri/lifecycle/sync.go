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

// pullErrorShownFor is how long the status says ErrImagePull, before it changes to ImagePullBackOff.
const pullErrorShownFor = 5 * time.Second

// syncPod plans for a Pod that is not terminating, with the aim that all its containers run.
func (p *planner) syncPod() {
	if !p.volumesCurrent {
		p.addStep(Step{Task: Task{Action: Mount}})
	}
	for _, c := range p.containers {
		if c.alive() {
			p.syncRunning(c)
		}
	}
	prepared := p.prepareSandbox()
	// Containers start one at a time, so that a postStart hook holds back the next.
	_, starting := p.findInFlight(Start)
	blocked := false
	for _, c := range p.containers {
		if p.shouldStart(c) {
			due := p.backOffElapsed(c)
			p.reportStartFailure(c)
			if due && prepared && !starting && (!blocked || c.Role == podstatus.Ephemeral || p.ranInSandbox(c)) {
				starting = p.start(c)
			}
		}
		blocked = blocked || c.IsInitContainer() && !podstatus.InitDone(c.Spec, c.Status) && !p.initialized()
	}
}

// prepareSandbox stops broken sandboxes and then creates a new one. It reports whether containers can start.
func (p *planner) prepareSandbox() bool {
	cleared := true
	for _, sandbox := range p.Sandboxes {
		if sandbox.ID != p.sandbox.ID || !p.sandbox.Ready {
			occupied := slices.ContainsFunc(p.Instances, func(instance Instance) bool {
				return instance.alive() && instance.Sandbox == sandbox.ID
			})
			cleared = !occupied && p.ensureDone(Step{Task: Task{StopSandbox, sandbox.ID}}) && cleared
		}
	}
	if !p.sandbox.Ready && cleared && p.mounted {
		step := Step{Task: Task{Action: CreateSandbox}}
		if p.sandbox.ID != "" {
			step.Attempt = p.sandbox.Attempt + 1
			p.addEvent(corev1.EventTypeNormal, "", "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")
		}
		p.addStep(step)
	}
	return p.observed.SandboxReady && p.mounted
}

// syncRunning decides whether a running container must be stopped, restarted or resized.
func (p *planner) syncRunning(c container) {
	instance, name := c.instances[0], c.Spec.Name
	stop := func(message string, grace *int64, restart bool) {
		p.stopInstance(instance, p.Now.Add(podstatus.Seconds(cmp.Or(grace, p.pod.Spec.TerminationGracePeriodSeconds))),
			message, restart, true)
	}
	mayRestart := c.RestartPolicy(p.pod) != corev1.RestartPolicyNever
	switch {
	case !p.inReadySandbox(instance) || instance.State == Unknown:
		stop("Stopping container "+name, nil, mayRestart)
	case instance.Image != c.Spec.Image:
		stop("Container "+name+" definition changed, will be restarted", nil, true)
	case c.health.KillReason != "":
		stop(c.health.KillReason, c.health.GracePeriodSeconds, mayRestart)
	case !p.stateOf(instance.ID).killAt.IsZero(): // the reason no longer holds, but the stop has already begun
		stop("", nil, true)
	case admit.ResizeRestarts(c.Spec, &c.resources):
		stop("Container "+name+" resize requires restart", nil, true)
	case admit.Resized(c.Spec, &c.resources):
		p.addStep(Step{Task: Task{Resize, instance.ID}, Container: name, Resources: c.Spec.Resources})
	}
}

// ranInSandbox reports whether the container has been started in the current sandbox.
func (p *planner) ranInSandbox(c container) bool {
	return len(c.instances) > 0 && p.inReadySandbox(c.instances[0])
}

// initialized reports whether initialisation has finished in the current sandbox. It goes by the regular containers,
// because the instances of init containers may have been removed.
func (p *planner) initialized() bool {
	return slices.ContainsFunc(p.containers, func(c container) bool {
		return c.Role == podstatus.Regular && p.ranInSandbox(c)
	})
}

func (p *planner) shouldStart(c container) bool {
	switch {
	case len(c.instances) == 0:
		return c.Role != podstatus.Init || !p.initialized()
	case c.alive():
		return false
	case c.Role == podstatus.Init && p.initialized():
		return false
	case c.Role == podstatus.Init && !p.ranInSandbox(c): // init containers run again in a new sandbox
		return true
	}
	return p.stateOf(c.instances[0].ID).restart || c.ShouldRestart(p.pod, c.instances[0].ExitCode)
}

// backOffElapsed reports whether a container's crash loop back-off is over. If it is not, the status says
// CrashLoopBackOff. A new image, new resources or a new sandbox end the back-off.
func (p *planner) backOffElapsed(c container) bool {
	if len(c.instances) == 0 {
		return true
	}
	instance := c.instances[0]
	exited := corev1.ContainerStatus{
		RestartCount: instance.Attempt, State: corev1.ContainerState{Terminated: p.exit(instance)},
	}
	if len(c.instances) > 1 {
		exited.LastTerminationState.Terminated = p.exit(c.instances[1])
	}
	delay := podstatus.BackOff(&exited)
	switch {
	case instance.Image != c.Spec.Image || admit.Resized(c.Spec, &c.resources) || !p.ranInSandbox(c):
		c.SetWaiting(podstatus.DefaultWaitingReason(p.pod), "")
	case delay > 0:
		p.addEvent(corev1.EventTypeWarning, c.FieldPath(), "BackOff", c.SetCrashLoopBackOff(p.pod, delay))
		return p.reached(instance.FinishedAt.Add(delay))
	}
	return true
}

// reportStartFailure sets a container's waiting state from the last failure to start it.
func (p *planner) reportStartFailure(c container) {
	last, failed := p.failures[Task{Start, c.Spec.Name}]
	if !p.mounted {
		last = p.failures[Task{Action: Mount}]
	} else if !failed || last.image != c.Spec.Image {
		return
	}
	switch {
	case last.reason == podstatus.ErrImagePull && p.reached(last.at.Add(pullErrorShownFor)):
		backOff := fmt.Sprintf("Back-off pulling image %q", c.Spec.Image)
		c.SetWaiting(podstatus.ImagePullBackOff, backOff+": "+last.reason+": "+last.message)
		p.addEvent(corev1.EventTypeNormal, c.FieldPath(), "BackOff", backOff)
	case last.reason != "":
		c.SetWaiting(last.reason, last.message)
	}
}

func (p *planner) start(c container) bool {
	if slices.ContainsFunc(p.Instances, func(instance Instance) bool {
		return instance.Container == c.Spec.Name && instance.State == Created
	}) {
		return true // that instance holds the name until it is removed
	}
	step := Step{Task: Task{Start, c.Spec.Name}, Container: c.Spec.Name, Sandbox: p.sandbox, Image: c.Spec.Image}
	if len(c.instances) > 0 {
		step.Attempt = c.instances[0].Attempt + 1
	}
	return p.addStep(step)
}
