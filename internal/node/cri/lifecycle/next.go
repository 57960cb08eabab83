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

// keptRuns are the current run of a container and the one before, for `kubectl logs --previous`.
const keptRuns = 2

// A pass makes one plan.
type pass struct {
	World
	pod  *corev1.Pod
	seen podstatus.Observation
	// containers are in the order in which they start.
	containers []container
	// sandbox is the newest, or the zero value.
	sandbox Sandbox
	plan    Plan
}

// Next compares a Pod with what runs of it. It changes neither argument.
func Next(pod *corev1.Pod, w World) Plan {
	p := &pass{World: w, pod: pod, seen: podstatus.Observation{
		Time: stored(w.Now), HostIP: w.HostIP, NodeUnready: w.NodeUnready, ResizePending: w.ResizePending,
	}}
	p.observe()
	if o, ordered := p.orderToStop(); ordered {
		p.stop(o)
	} else {
		p.run()
	}
	if !p.Gone {
		p.tidy()
	}
	p.plan.Status = podstatus.Of(pod, p.seen)
	if podstate.Finished(pod) { // that is for ever, whoever said so
		p.plan.Status.Phase = pod.Status.Phase
	}
	return p.plan
}

// stored returns a time as the API will hold it.
func stored(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (p *pass) observe() {
	if len(p.Sandboxes) > 0 {
		p.sandbox = p.Sandboxes[0]
	}
	// A Node that is registered anew gets another range.
	if address, err := netip.ParseAddr(p.sandbox.IP); err == nil && p.PodRange.IsValid() && !p.PodRange.Contains(address) {
		p.sandbox.Ready = false
	}
	if _, creating := p.underway(CreateSandbox); p.sandbox.Ready && !creating {
		if p.seen.SandboxReady, p.seen.PodIP = true, p.sandbox.IP; p.pod.Spec.HostNetwork {
			p.seen.PodIP = p.HostIP
		}
	}
	p.plan.PodIP = p.seen.PodIP
	// A run does not count before its postStart hook has returned.
	if starting, ok := p.underway(Start); ok {
		p.Runs = slices.DeleteFunc(slices.Clone(p.Runs), func(r Run) bool { return r.Container == starting.Container && r.Attempt >= starting.Attempt })
	}
	for _, c := range podstatus.Enlist(p.pod, &p.seen) {
		p.containers = append(p.containers, p.describe(c))
	}
}

// take adds a step, unless it is being taken or has failed too lately. It reports whether the step is under way now.
func (p *pass) take(step Step) bool {
	if busy, is := p.busy[step.Task]; is && !step.KillAt.Before(busy.KillAt) {
		return true
	}
	if last, failed := p.setbacks[step.Task]; failed && last.image == step.Image && !p.reached(last.retryAt()) {
		return false
	}
	p.plan.Steps = append(p.plan.Steps, step)
	return true
}

// once takes a step until it has succeeded, and reports whether it has.
func (p *pass) once(step Step) bool {
	if !p.done[step.Task] {
		p.take(step)
	}
	return p.done[step.Task]
}

// reached has the next plan made in time if the answer is no.
func (p *pass) reached(t time.Time) bool {
	if p.Now.Before(t) {
		p.plan.WakeAt = earliest(p.plan.WakeAt, t)
	}
	return !p.Now.Before(t)
}

func (p *pass) notify(eventType, fieldPath, reason, message string) {
	p.plan.Notices = append(p.plan.Notices, Notice{eventType, fieldPath, reason, message})
}

// tidy removes the runs and sandboxes that nobody will ask about.
func (p *pass) tidy() {
	newer, used := map[string]int{}, map[string]bool{p.sandbox.ID: true}
	for _, run := range p.Runs {
		used[run.Sandbox] = true
		// One that is only created was left by a start that was cut short.
		if run.State == Created || run.State == Exited && newer[run.Container] >= keptRuns {
			p.take(Step{Task: Task{Remove, run.ID}, Container: run.Container, Attempt: run.Attempt})
		} else {
			newer[run.Container]++
		}
	}
	for _, sandbox := range p.Sandboxes {
		if !used[sandbox.ID] && p.done[Task{StopSandbox, sandbox.ID}] {
			p.take(Step{Task: Task{RemoveSandbox, sandbox.ID}})
		}
	}
}
