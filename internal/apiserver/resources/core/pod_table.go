package core

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

// What tables show for a missing value.
const (
	none    = "<none>"
	unknown = "<unknown>"
)

var podFields = map[string]func(*corev1.Pod) string{
	"spec.nodeName":            func(pod *corev1.Pod) string { return pod.Spec.NodeName },
	"spec.host":                func(pod *corev1.Pod) string { return pod.Spec.NodeName }, // its first name
	"spec.restartPolicy":       func(pod *corev1.Pod) string { return string(pod.Spec.RestartPolicy) },
	"spec.schedulerName":       func(pod *corev1.Pod) string { return pod.Spec.SchedulerName },
	"spec.serviceAccountName":  func(pod *corev1.Pod) string { return pod.Spec.ServiceAccountName },
	"spec.hostNetwork":         func(pod *corev1.Pod) string { return strconv.FormatBool(pod.Spec.HostNetwork) },
	"status.phase":             func(pod *corev1.Pod) string { return string(pod.Status.Phase) },
	"status.podIP":             func(pod *corev1.Pod) string { return pod.Status.PodIP },
	"status.podIPs":            func(*corev1.Pod) string { return "" }, // upstream takes it, and never has a value
	"status.nominatedNodeName": func(pod *corev1.Pod) string { return pod.Status.NominatedNodeName },
}

var podColumns = []registry.Column[*corev1.Pod]{
	registry.Text("Ready", "How many of the containers are ready.", func(pod *corev1.Pod) string {
		s := summarize(pod)
		return fmt.Sprintf("%d/%d", s.ready, s.total)
	}),
	registry.Text("Status", "The state of the Pod, in a word.", func(pod *corev1.Pod) string { return summarize(pod).status }),
	registry.Text("Restarts", "How often containers have restarted, and when last.", func(pod *corev1.Pod) string {
		return summarize(pod).restarts.String()
	}),
	registry.Age[*corev1.Pod](),
	registry.Text(
		"IP", "The Pod's first address.", func(pod *corev1.Pod) string { return cmp.Or(pod.Status.PodIP, none) }).Wide(),
	registry.Text("Node", "The node that the Pod is bound to.", func(pod *corev1.Pod) string {
		return cmp.Or(pod.Spec.NodeName, none)
	}).Wide(),
	registry.Text("Nominated Node", "The node on which room is being made.", func(pod *corev1.Pod) string {
		return cmp.Or(pod.Status.NominatedNodeName, none)
	}).Wide(),
	registry.Text("Readiness Gates", "How many of the readiness gates are open.", readinessGates).Wide(),
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func podIs(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return podCondition(pod, kind).Status == corev1.ConditionTrue
}

func podFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func readinessGates(pod *corev1.Pod) string {
	if len(pod.Spec.ReadinessGates) == 0 {
		return none
	}
	open := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if podIs(pod, gate.ConditionType) {
			open++
		}
	}
	return fmt.Sprintf("%d/%d", open, len(pod.Spec.ReadinessGates))
}

type restarts struct {
	count int
	last  time.Time
}

func (r *restarts) add(c corev1.ContainerStatus) {
	r.count += int(c.RestartCount)
	if ended := c.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.last) {
		r.last = ended.FinishedAt.Time
	}
}

func (r *restarts) String() string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.Itoa(r.count)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, registry.Since(r.last))
}

// A podSummary condenses the states of a Pod's containers. Sidecars count as containers.
type podSummary struct {
	ready, total int
	status       string
	restarts     *restarts
}

func summarize(pod *corev1.Pod) podSummary {
	s := podSummary{
		total: len(pod.Spec.Containers), status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), restarts: &restarts{},
	}
	if podCondition(pod, corev1.PodScheduled).Reason == corev1.PodReasonSchedulingGated {
		s.status = corev1.PodReasonSchedulingGated
	}
	var sidecars []string
	for i, c := range pod.Spec.InitContainers {
		if podspec.IsSidecar(&pod.Spec.InitContainers[i]) {
			sidecars = append(sidecars, c.Name)
		}
	}
	s.total += len(sidecars)
	sidecarRestarts, initializing := s.addInitContainers(pod, sidecars)
	if !initializing || podIs(pod, corev1.PodInitialized) {
		s.restarts = sidecarRestarts
		s.addContainers(pod)
	}
	switch {
	case pod.DeletionTimestamp != nil && pod.Status.Reason == "NodeLost":
		s.status = "Unknown"
	case pod.DeletionTimestamp != nil && !podFinished(pod):
		s.status = "Terminating"
	}
	return s
}

// addInitContainers goes as far as the first one that holds up the Pod.
func (s *podSummary) addInitContainers(pod *corev1.Pod, sidecars []string) (ofSidecars *restarts, initializing bool) {
	ofSidecars = &restarts{}
	for i, c := range pod.Status.InitContainerStatuses {
		s.restarts.add(c)
		sidecar := slices.Contains(sidecars, c.Name)
		if sidecar {
			ofSidecars.add(c)
		}
		switch ended, waiting := c.State.Terminated, c.State.Waiting; {
		case ended != nil && ended.ExitCode == 0:
			continue
		case sidecar && c.Started != nil && *c.Started:
			if c.Ready {
				s.ready++
			}
			continue
		case ended != nil:
			s.status = "Init:" + whyEnded(ended)
		case waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing":
			s.status = "Init:" + waiting.Reason
		default:
			s.status = fmt.Sprintf("Init:%d/%d", i, len(pod.Spec.InitContainers))
		}
		return ofSidecars, true
	}
	return ofSidecars, false
}

// addContainers goes backwards, so that the first container with something to report decides the status.
func (s *podSummary) addContainers(pod *corev1.Pod) {
	running, failure := false, ""
	for _, c := range slices.Backward(pod.Status.ContainerStatuses) {
		s.restarts.add(c)
		switch ended, waiting := c.State.Terminated, c.State.Waiting; {
		case waiting != nil && waiting.Reason != "":
			s.status = waiting.Reason
		case ended != nil:
			s.status = whyEnded(ended)
			if ended.ExitCode != 0 {
				failure = s.status
			}
		case c.Ready && c.State.Running != nil:
			running = true
			s.ready++
		}
	}
	switch {
	case s.status != "Completed":
	case running && podIs(pod, corev1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case running:
		s.status = "NotReady"
	}
}

func whyEnded(ended *corev1.ContainerStateTerminated) string {
	switch {
	case ended.Reason != "":
		return ended.Reason
	case ended.Signal != 0:
		return fmt.Sprintf("Signal:%d", ended.Signal)
	default:
		return fmt.Sprintf("ExitCode:%d", ended.ExitCode)
	}
}
