package lifecycle_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
)

// A machine is a model of a container runtime. It applies the steps of each plan to its own state, and records them.
type machine struct {
	t   *testing.T
	pod *corev1.Pod
	lifecycle.Input
	plan  lifecycle.Plan
	began time.Time
	// outcome optionally fails a step. A step stays pending for as long as holds says so.
	outcome func(lifecycle.Step) error
	holds   func(lifecycle.Step) bool
	pending []lifecycle.Step
	taken   []string
}

func newMachine(t *testing.T, spec string) *machine {
	t.Helper()
	m := &machine{t: t, pod: &corev1.Pod{}, began: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
	m.pod.Spec.RestartPolicy, m.pod.Spec.TerminationGracePeriodSeconds = corev1.RestartPolicyAlways, new(int64(30))
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &m.pod.Spec); err != nil {
		t.Fatal(err)
	}
	m.Input = lifecycle.Input{Now: m.began, Runtime: "model", HostIP: "192.0.2.1", WorkerState: lifecycle.NewWorkerState()}
	m.outcome, m.holds = func(lifecycle.Step) error { return nil }, func(lifecycle.Step) bool { return false }
	return m
}

// sync plans once, stores the status, and ends the steps that are not held. It reports whether anything happened.
func (m *machine) sync() bool {
	before, instances := m.pod.DeepCopy(), slices.Clone(m.Instances)
	m.plan = lifecycle.Next(m.pod, m.Input)
	if !equality.Semantic.DeepEqual(before, m.pod) || !reflect.DeepEqual(instances, m.Instances) {
		m.t.Fatal("the plan changed its input")
	}
	m.pod.Status = *m.plan.Status.DeepCopy()
	m.Begin(m.plan, m.Now)
	for _, step := range m.plan.Steps {
		line := strings.TrimSpace(fmt.Sprint(step.Action, " ", step.Target))
		if step.Action == lifecycle.Stop {
			line += " within " + step.KillAt.Sub(m.Now).String()
		}
		if m.Now != m.began {
			line = m.Now.Sub(m.began).String() + " " + line
		}
		m.taken, m.pending = append(m.taken, line), append(m.pending, step)
	}
	count := len(m.pending)
	m.pending = slices.DeleteFunc(m.pending, func(step lifecycle.Step) bool {
		if m.holds(step) {
			return false
		}
		err := m.outcome(step)
		if err == nil {
			m.apply(step)
		}
		m.End(step, err, m.Now)
		return true
	})
	return len(m.plan.Steps) > 0 || len(m.pending) < count || !equality.Semantic.DeepEqual(before, m.pod)
}

func (m *machine) apply(step lifecycle.Step) {
	switch step.Action {
	case lifecycle.CreateSandbox:
		m.Sandboxes = slices.Insert(m.Sandboxes, 0, lifecycle.Sandbox{
			ID:      fmt.Sprint("sandbox", step.Attempt),
			Attempt: step.Attempt,
			Ready:   true,
			IP:      cmp.Or(m.PodCIDR, netip.MustParsePrefix("10.0.0.0/24")).Addr().Next().String(),
		})
	case lifecycle.Start:
		if slices.ContainsFunc(m.Instances, func(r lifecycle.Instance) bool {
			return r.Container == step.Container && (r.State != lifecycle.Exited || r.Attempt == step.Attempt)
		}) {
			m.t.Fatalf("%s is started twice: %q", step.Container, m.taken)
		}
		instance := lifecycle.Instance{
			ID:        fmt.Sprint(step.Container, step.Attempt),
			Container: step.Container,
			Sandbox:   step.Sandbox.ID,
			Attempt:   step.Attempt,
			State:     lifecycle.Running,
			StartedAt: m.Now,
			Image:     step.Image,
		}
		for _, c := range m.pod.Spec.Containers {
			if c.Name == step.Container {
				instance.Resources = *c.Resources.DeepCopy()
			}
		}
		m.Instances = slices.Insert(m.Instances, 0, instance)
	case lifecycle.Stop:
		m.exit(step.Target, 0)
	case lifecycle.StopSandbox:
		m.breakSandbox(step.Target)
	case lifecycle.Remove, lifecycle.RemoveSandbox:
		m.Instances = slices.DeleteFunc(m.Instances, func(r lifecycle.Instance) bool {
			return r.ID == step.Target || r.Sandbox == step.Target
		})
		m.Sandboxes = slices.DeleteFunc(m.Sandboxes, func(s lifecycle.Sandbox) bool { return s.ID == step.Target })
	}
}

func (m *machine) exit(id string, code int32) {
	for i := range m.Instances {
		if instance := &m.Instances[i]; instance.ID == id && instance.State != lifecycle.Exited {
			instance.State, instance.ExitCode, instance.FinishedAt = lifecycle.Exited, code, m.Now
		}
	}
}

func (m *machine) breakSandbox(id string) {
	for i := range m.Sandboxes {
		m.Sandboxes[i].Ready = m.Sandboxes[i].Ready && m.Sandboxes[i].ID != id
	}
}

// restartAgent drops the worker's state and the steps in flight.
func (m *machine) restartAgent() { m.WorkerState, m.pending = lifecycle.NewWorkerState(), nil }

func (m *machine) settle() {
	m.t.Helper()
	for syncs := 0; m.sync(); syncs++ {
		if syncs > 1000 {
			m.t.Fatalf("it never settles: %q", m.taken)
		}
	}
}

// wait advances the time, and syncs only at the times that a plan has asked for.
func (m *machine) wait(d time.Duration) {
	end := m.Now.Add(d)
	for m.settle(); !m.plan.WakeAt.IsZero() && !m.plan.WakeAt.After(end); m.settle() {
		m.Now = m.plan.WakeAt
	}
	m.Now = end
}

// expect settles, and compares the steps since the last call, and the status.
func (m *machine) expect(steps, status string) {
	m.t.Helper()
	m.settle()
	if got := strings.Join(m.taken, ", "); got != steps {
		m.t.Errorf("got the steps\n\t%s\nwant\n\t%s", got, steps)
	}
	if got := m.status(); got != status {
		m.t.Errorf("got the status %q, want %q", got, status)
	}
	m.taken = nil
}

func (m *machine) status() string {
	status := m.pod.Status
	words := []string{strings.TrimSpace(string(status.Phase) + " " + status.Reason)}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		state := map[bool]string{true: "ready", false: "unready"}[c.Ready]
		if c.State.Waiting != nil {
			state = c.State.Waiting.Reason
		} else if exit := c.State.Terminated; exit != nil {
			state = cmp.Or(exit.Reason, fmt.Sprint("exit ", exit.ExitCode))
		}
		words = append(words, fmt.Sprintf("%s%d %s", c.Name, c.RestartCount, state))
	}
	return strings.Join(words, ", ")
}
