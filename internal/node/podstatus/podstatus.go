// Package podstatus derives a Pod's phase and conditions from the state of its containers, by the kubelet's rules. Real
// and simulated nodes share it.
package podstatus

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// An Observation is what a node knows of a Pod at one time.
type Observation struct {
	Time metav1.Time
	// HostIP and PodIP are empty if there is none.
	HostIP, PodIP string
	// SecondaryHostIP and SecondaryPodIP are those of the other family, on a dual-stack node.
	SecondaryHostIP, SecondaryPodIP string
	// SandboxReady says that the Pod's network is up.
	SandboxReady bool
	// NodeUnready keeps the Pod from becoming Ready, because the node lifecycle controller would undo that.
	NodeUnready bool
	// The containers are in the order of the spec.
	InitContainers, Containers, EphemeralContainers []corev1.ContainerStatus
	// ResizePending is why the containers do not have the resources that the spec asks for.
	ResizePending *Failure
	// RestartingAll says that a restart rule has just stopped all containers.
	RestartingAll bool
	// Stopped says that the node has ended the Pod for good, so that no container will start again.
	Stopped bool
	// Failure is why the Pod has failed, whatever its containers' exit codes say.
	Failure *Failure
}

// A Failure is the reason and message with which a node fails a Pod or holds back a resize.
type Failure struct{ Reason, Message string }

func terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

// IsSidecar reports whether an init container keeps running beside the others.
func IsSidecar(initContainer *corev1.Container) bool {
	return ptr.Deref(initContainer.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

// InitDone reports whether an init container has succeeded, or a sidecar has started, so that the next container may
// start.
func InitDone(initContainer *corev1.Container, status *corev1.ContainerStatus) bool {
	if IsSidecar(initContainer) {
		return ptr.Deref(status.Started, false)
	}
	return succeeded(*status)
}

// Generate returns the status to report. It keeps the fields that other components own, and shares memory with its
// arguments.
func Generate(pod *corev1.Pod, observed Observation) corev1.PodStatus {
	status := pod.Status
	status.ObservedGeneration = pod.Generation
	status.InitContainerStatuses, status.ContainerStatuses = observed.InitContainers, observed.Containers
	status.EphemeralContainerStatuses = observed.EphemeralContainers
	if status.StartTime == nil {
		status.StartTime = &observed.Time
	}
	if observed.HostIP != "" {
		status.HostIP, status.HostIPs = observed.HostIP, []corev1.HostIP{{IP: observed.HostIP}}
		if observed.SecondaryHostIP != "" {
			status.HostIPs = append(status.HostIPs, corev1.HostIP{IP: observed.SecondaryHostIP})
		}
	}
	if observed.PodIP != "" {
		status.PodIP, status.PodIPs = observed.PodIP, []corev1.PodIP{{IP: observed.PodIP}}
		if observed.SecondaryPodIP != "" {
			status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: observed.SecondaryPodIP})
		}
	}
	if observed.Failure != nil {
		status.Reason, status.Message = observed.Failure.Reason, observed.Failure.Message
	}
	status.Phase = phase(pod, observed)
	status.Conditions = conditions(pod, observed, status.Phase)
	return status
}

func phase(pod *corev1.Pod, observed Observation) corev1.PodPhase {
	over := observed.Stopped || Done(pod, observed) && !slices.ContainsFunc(observed.InitContainers, running)
	switch {
	case observed.Failure != nil, over && !all(observed.Containers, succeeded):
		return corev1.PodFailed
	case over:
		return corev1.PodSucceeded
	case !all(observed.Containers, HasRun):
		return corev1.PodPending
	}
	return corev1.PodRunning
}

// HasRun reports whether a container was ever started.
func HasRun(c corev1.ContainerStatus) bool {
	return running(c) || exited(c) || c.LastTerminationState.Terminated != nil
}

func running(c corev1.ContainerStatus) bool { return c.State.Running != nil }

func exited(c corev1.ContainerStatus) bool { return c.State.Terminated != nil }

func succeeded(c corev1.ContainerStatus) bool { return exited(c) && c.State.Terminated.ExitCode == 0 }

func all(containers []corev1.ContainerStatus, holds func(corev1.ContainerStatus) bool) bool {
	return !slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool { return !holds(c) })
}
