package simulated

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// A simulation advances one Pod's containers by one step, from their reported state towards the present.
type simulation struct {
	view     control.View
	node     *nodeState
	pod      *corev1.Pod
	observed podstatus.Observation
	// containers are in the order in which they start.
	containers []container
	// resourcesGranted is true if the Pod has all the resources that its spec asks for.
	resourcesGranted bool

	// stepEvents describe this step, and are recorded once the status is stored. stateEvents describe a state, and are
	// recorded once for as long as it lasts.
	stepEvents, stateEvents []control.Event
	// missing are the objects that the Pod waits for.
	missing []control.Ref
	// requests are the writes that ask for them.
	requests []control.Write
}

func simulate(v control.View, h *nodeState, pod *corev1.Pod) *simulation {
	s := &simulation{view: v, node: h, pod: pod, observed: podstatus.Observation{
		Time:        metav1.NewTime(v.Now().Truncate(time.Second)), // as it will be stored
		NodeUnready: !h.ready,
	}}
	_, s.observed.SandboxReady = podstatus.SandboxReadySince(pod)
	for _, c := range podstatus.ObserveContainers(pod, &s.observed) {
		s.containers = append(s.containers, s.containerFor(c))
	}
	return s
}

func (s *simulation) containerFor(c podstatus.Container) container {
	behaves, isTask := behaviour.Of(s.pod, c.Spec.Name), s.isBareTask(c)
	assumed := isTask && behaves.RunFor == behaviour.Forever
	if assumed {
		behaves = behaviour.OfTask(s.pod, c.Spec.Name)
	}
	return container{c, s.node.overrides.override(behaves, c.Spec), isTask, assumed}
}

// isBareTask reports whether a container stands in for a task. One that runs must have started as one, so that it does
// not end because its Pod is orphaned, a real node leaves, or standing in is turned on.
func (s *simulation) isBareTask(c podstatus.Container) bool {
	return c.Role == podstatus.Regular && behaviour.IsBareTask(s.pod) && !c.ShouldRestart(s.pod, 0) &&
		(c.Status.State.Running == nil || c.Status.ContainerID == containerID(s.pod, c, true)) &&
		s.node.settings.standsIn(s.view)
}

func (s *simulation) advance() {
	for _, problem := range behaviour.Problems(s.pod) {
		s.recordState(control.Warning(badAnnotation, problem))
	}
	t, terminating := s.shouldTerminate()
	if !terminating && s.prepareSandbox() && !s.restartAll() {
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
	s.observed.HostIP, s.observed.SecondaryHostIP = primaryAndSecondary(s.node.addresses.hostIPs)
	if !s.observed.SandboxReady && (!s.hasPrerequisites() || !s.hasHostname()) {
		return false
	}
	s.observed.PodIP, s.observed.SecondaryPodIP = primaryAndSecondary(s.node.addresses.addressesFor(s.pod))
	s.observed.SandboxReady = s.observed.PodIP != ""
	if !s.observed.SandboxReady {
		s.recordState(control.Warning("FailedCreatePodSandBox",
			"The podCIDR of node "+s.pod.Spec.NodeName+" has no free address"))
	}
	return s.observed.SandboxReady
}

func (s *simulation) hasHostname() bool {
	_, err := admit.KernelHostname(s.pod)
	if err != nil {
		s.recordState(control.Warning("FailedCreatePodSandBox", "Failed to create pod sandbox: "+err.Error()))
	}
	return err == nil
}

// runContainers advances every container that no init container holds back.
func (s *simulation) runContainers() {
	startAt, reported := podstatus.SandboxReadySince(s.pod)
	if !reported {
		startAt = s.observed.Time.Time
	}
	if pace := s.node.settings.Pace.Start; pace > 0 {
		startAt = s.node.sightings.timeOf(moment{pod: s.pod.UID}, startAt).Add(pace)
	}
	// A container that has run is not held back by a sidecar that restarts, unless all start afresh.
	blocked, initializing := false, false
	for _, c := range s.containers {
		held := initializing || blocked && (!podstatus.HasRun(*c.Status) || c.startsAfresh())
		if held && c.Role != podstatus.Ephemeral && !c.running() {
			continue
		}
		s.syncContainer(c, startAt)
		switch {
		case !c.IsInitContainer():
		case !podstatus.InitDone(c.Spec, c.Status):
			blocked, initializing = true, initializing || c.Role == podstatus.Init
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
	s.completeStatus(&status)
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
