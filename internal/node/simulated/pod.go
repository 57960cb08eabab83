package simulated

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// A simulation advances one Pod's containers by one step, from their reported state towards the present.
type simulation struct {
	view     control.View
	node     nodeState
	pod      *corev1.Pod
	observed podstatus.Observation
	// containers are in the order in which they start.
	containers []container

	// stepEvents describe this step, and are recorded once the status is stored. stateEvents describe a state, and are
	// recorded once for as long as it lasts.
	stepEvents, stateEvents []control.Event
	// missing are the objects that the Pod waits for.
	missing []control.Ref
}

func simulate(v control.View, h nodeState, pod *corev1.Pod) *simulation {
	s := &simulation{view: v, node: h, pod: pod, observed: podstatus.Observation{
		Time:        metav1.NewTime(v.Now().Truncate(time.Second)), // as it will be stored
		NodeUnready: !h.ready,
	}}
	_, s.observed.SandboxReady = podstatus.SandboxReadySince(pod)
	for _, c := range podstatus.ObserveContainers(pod, &s.observed) {
		s.containers = append(s.containers, container{c, h.overrides.behaviour(pod, c.Spec)})
	}
	return s
}

func (s *simulation) advance() {
	for _, problem := range behaviour.Problems(s.pod) {
		s.recordState(control.Warning(badAnnotation, problem))
	}
	t, terminating := s.shouldTerminate()
	if !terminating && s.prepareSandbox() {
		s.resize()
		s.runContainers()
		t, terminating = s.shouldTerminate() // they may have ended just now
	}
	if terminating {
		s.terminate(t)
	}
}

// prepareSandbox reports whether the Pod has its volumes and an address, without which no container starts.
func (s *simulation) prepareSandbox() bool {
	s.observed.HostIP = s.node.addresses.hostIP
	if !s.observed.SandboxReady && !s.hasPrerequisites() {
		return false
	}
	s.observed.PodIP = s.node.addresses.addressFor(s.pod)
	s.observed.SandboxReady = s.observed.PodIP != ""
	if !s.observed.SandboxReady {
		s.recordState(control.Warning("FailedCreatePodSandBox",
			"The podCIDR of node "+s.pod.Spec.NodeName+" has no free address"))
	}
	return s.observed.SandboxReady
}

// runContainers advances every container that no init container holds back.
func (s *simulation) runContainers() {
	startAt, reported := podstatus.SandboxReadySince(s.pod)
	if !reported {
		startAt = s.observed.Time.Time
	}
	blocked := false
	for _, c := range s.containers {
		if blocked && c.Role != podstatus.Ephemeral && !podstatus.HasRun(*c.Status) {
			continue
		}
		s.syncContainer(c, startAt)
		switch {
		case !c.IsInitContainer():
		case !podstatus.InitDone(c.Spec, c.Status):
			blocked = true
		case c.Role == podstatus.Init:
			startAt = c.Status.State.Terminated.FinishedAt.Time
		case c.running():
			startAt = c.firstProbeAt(c.Spec.StartupProbe)
		}
	}
}

// statusWrites returns the update of the Pod's status, or nothing if that is unchanged.
func (s *simulation) statusWrites() []control.Write {
	status := podstatus.Generate(s.pod, s.observed)
	if objectwalk.Equal(&status, &s.pod.Status) {
		return nil
	}
	write := kinds.Pods.UpdateStatus(s.pod, &corev1.Pod{Status: status})
	return []control.Write{write.OnSuccess(s.stepEvents...)}
}

func (s *simulation) recordStep(event control.Event) {
	event.About = kinds.Pods.Ref(s.pod)
	s.stepEvents = append(s.stepEvents, event)
}

func (s *simulation) recordState(event control.Event) {
	event.About = kinds.Pods.Ref(s.pod)
	s.stateEvents = append(s.stateEvents, event)
}
