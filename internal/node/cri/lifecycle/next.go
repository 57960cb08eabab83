package lifecycle

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// keptInstances is how many instances of a container are kept: the current one, and the one before for `kubectl logs
// --previous`.
const keptInstances = 2

// A planner holds the state of one call of Next.
type planner struct {
	Input
	pod      *corev1.Pod
	observed podstatus.Observation
	// containers are in the order in which they start.
	containers []container
	// sandbox is the newest, or the zero value.
	sandbox Sandbox
	plan    Plan
}

// Next compares a Pod's spec with its state in the runtime, and returns the steps to take and the status to report. It
// does the work of the kubelet's computePodActions and generateAPIPodStatus, and changes neither argument.
func Next(pod *corev1.Pod, in Input) Plan {
	p := &planner{Input: in, pod: pod, observed: podstatus.Observation{
		Time: apiTime(in.Now), HostIP: in.HostIP, NodeUnready: in.NodeUnready, ResizePending: in.ResizePending,
	}}
	p.observe()
	if t, terminating := p.shouldTerminate(); terminating {
		p.terminate(t)
	} else {
		p.syncPod()
	}
	if !p.Gone {
		p.collectGarbage()
	}
	p.plan.Status = podstatus.Generate(pod, p.observed)
	if podstate.Finished(pod) { // a terminal phase is final, whoever set it
		p.plan.Status.Phase = pod.Status.Phase
	}
	return p.plan
}

// apiTime truncates a time to seconds, as the API will store it.
func apiTime(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (p *planner) observe() {
	if len(p.Sandboxes) > 0 {
		p.sandbox = p.Sandboxes[0]
	}
	// A Node that is deleted and registered again gets another podCIDR, so a sandbox with an address outside it must be
	// replaced.
	if address, err := netip.ParseAddr(p.sandbox.IP); err == nil && p.PodCIDR.IsValid() && !p.PodCIDR.Contains(address) {
		p.sandbox.Ready = false
	}
	if _, creating := p.findInFlight(CreateSandbox); p.sandbox.Ready && !creating {
		p.observed.SandboxReady, p.observed.PodIP = true, p.sandbox.IP
		if p.pod.Spec.HostNetwork {
			p.observed.PodIP = p.HostIP
		}
	}
	p.plan.PodIP = p.observed.PodIP
	// An instance is ignored until its Start step has ended, which includes its postStart hook.
	if starting, ok := p.findInFlight(Start); ok {
		p.Instances = slices.DeleteFunc(slices.Clone(p.Instances), func(r Instance) bool {
			return r.Container == starting.Container && r.Attempt >= starting.Attempt
		})
	}
	for _, c := range podstatus.ObserveContainers(p.pod, &p.observed) {
		p.containers = append(p.containers, p.observeContainer(c))
	}
}

// addStep adds a step to the plan, unless it is already in flight or is backing off after a failure. It returns false
// in the last case only.
func (p *planner) addStep(step Step) bool {
	if running, ok := p.inFlight[step.Task]; ok && !step.KillAt.Before(running.KillAt) {
		return true
	}
	if last, failed := p.failures[step.Task]; failed && last.image == step.Image && !p.reached(last.retryAt()) {
		return false
	}
	p.plan.Steps = append(p.plan.Steps, step)
	return true
}

// ensureDone adds a step unless it has succeeded before, and reports whether it has.
func (p *planner) ensureDone(step Step) bool {
	if !p.done[step.Task] {
		p.addStep(step)
	}
	return p.done[step.Task]
}

// reached reports whether t has come. If it has not, the plan asks to be made again at t.
func (p *planner) reached(t time.Time) bool {
	if p.Now.Before(t) {
		p.plan.WakeAt = earliest(p.plan.WakeAt, t)
	}
	return !p.Now.Before(t)
}

func (p *planner) addEvent(eventType, fieldPath, reason, message string) {
	p.plan.Events = append(p.plan.Events, Event{eventType, fieldPath, reason, message})
}

// collectGarbage removes old instances, and the stopped sandboxes that have none left.
func (p *planner) collectGarbage() {
	newer, used := map[string]int{}, map[string]bool{p.sandbox.ID: true}
	for _, instance := range p.Instances {
		used[instance.Sandbox] = true
		// An instance in the state Created was left by a start that was interrupted.
		if instance.State == Created || instance.State == Exited && newer[instance.Container] >= keptInstances {
			p.addStep(Step{Task: Task{Remove, instance.ID}, Container: instance.Container, Attempt: instance.Attempt})
		} else {
			newer[instance.Container]++
		}
	}
	for _, sandbox := range p.Sandboxes {
		if !used[sandbox.ID] && p.done[Task{StopSandbox, sandbox.ID}] {
			p.addStep(Step{Task: Task{RemoveSandbox, sandbox.ID}})
		}
	}
}
