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

// A simulation carries one Pod's containers a step from their reported state towards the present.
type simulation struct {
	view control.View
	host host
	pod  *corev1.Pod
	seen podstatus.Observation
	// containers are in the order in which they start.
	containers []container

	// events tell of the step, once it is stored. Notices tell of a state, once for as long as it lasts.
	events, notices []control.Event
	// missing are the objects that the Pod waits for.
	missing []control.Ref
}

func simulate(v control.View, h host, pod *corev1.Pod) *simulation {
	s := &simulation{view: v, host: h, pod: pod, seen: podstatus.Observation{
		Time:        metav1.NewTime(v.Now().Truncate(time.Second)), // as it will be stored
		NodeUnready: !h.ready,
	}}
	_, s.seen.SandboxReady = podstatus.SandboxReadySince(pod)
	for _, c := range podstatus.Enlist(pod, &s.seen) {
		s.containers = append(s.containers, container{c, h.quirks.behaviour(pod, c.Spec)})
	}
	return s
}

func (s *simulation) advance() {
	for _, problem := range behaviour.Problems(s.pod) {
		s.notify(control.Warning(badAnnotation, problem))
	}
	order, ordered := s.orderToStop()
	if !ordered && s.prepareSandbox() {
		s.resize()
		s.runContainers()
		order, ordered = s.orderToStop() // they may have ended just now
	}
	if ordered {
		s.stop(order)
	}
}

// prepareSandbox reports whether the Pod has its volumes and an address, without which no container starts.
func (s *simulation) prepareSandbox() bool {
	s.seen.HostIP = s.host.addresses.hostIP
	if !s.seen.SandboxReady && !s.mountVolumes() {
		return false
	}
	s.seen.PodIP = s.host.addresses.addressFor(s.pod)
	if s.seen.SandboxReady = s.seen.PodIP != ""; !s.seen.SandboxReady {
		s.notify(control.Warning("FailedCreatePodSandBox", "The podCIDR of node "+s.pod.Spec.NodeName+" has no free address"))
	}
	return s.seen.SandboxReady
}

// runContainers advances every container whose turn has come.
func (s *simulation) runContainers() {
	turn, reported := podstatus.SandboxReadySince(s.pod)
	if !reported {
		turn = s.seen.Time.Time
	}
	blocked := false
	for _, c := range s.containers {
		if blocked && c.Role != podstatus.Ephemeral && !podstatus.HasRun(*c.Status) {
			continue
		}
		s.run(c, turn)
		switch {
		case !c.Precedes():
		case !podstatus.Passed(c.Spec, c.Status):
			blocked = true
		case c.Role == podstatus.Init:
			turn = c.Status.State.Terminated.FinishedAt.Time
		case c.running():
			turn = c.firstTry(c.Spec.StartupProbe)
		}
	}
}

// report returns the write that tells what happened, if anything did.
func (s *simulation) report() []control.Write {
	status := podstatus.Of(s.pod, s.seen)
	if objectwalk.Equal(&status, &s.pod.Status) {
		return nil
	}
	write := kinds.Pods.UpdateStatus(s.pod, &corev1.Pod{Status: status})
	return []control.Write{write.OnSuccess(s.events...)}
}

func (s *simulation) tell(event control.Event) {
	event.About = kinds.Pods.Ref(s.pod)
	s.events = append(s.events, event)
}

func (s *simulation) notify(event control.Event) {
	event.About = kinds.Pods.Ref(s.pod)
	s.notices = append(s.notices, event)
}
