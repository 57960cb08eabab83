// Package podstatus decides a Pod's phase and conditions from the state of its containers.
// The rules are the same for every kind of node.
package podstatus

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// An Observation is what a node knows of a Pod at one time.
type Observation struct {
	Time metav1.Time
	// HostIP and PodIP are empty if there is none.
	HostIP, PodIP string
	// SandboxReady says that the Pod's network is up.
	SandboxReady bool
	// NodeUnready keeps the Pod from becoming ready, which the node lifecycle controller would undo.
	NodeUnready bool
	// The containers are in the order of the spec.
	InitContainers, Containers, EphemeralContainers []corev1.ContainerStatus
	// ResizePending is why the containers do not have the resources that the spec asks for.
	ResizePending *Failure
	// Stopped says that the node has ended the Pod for good, so that no container will start again.
	Stopped bool
	// Failure is why the Pod has failed, whatever its containers' exit codes say.
	Failure *Failure
}

// A Failure is a node's reason not to do what a Pod asks.
type Failure struct{ Reason, Message string }

// DeadlineExceeded is the failure of a Pod that has reached its Deadline.
func DeadlineExceeded() *Failure {
	return &Failure{"DeadlineExceeded", "Pod was active on the node longer than the specified deadline"}
}

// Deadline returns when the Pod's activeDeadlineSeconds run out, if they are running.
func Deadline(pod *corev1.Pod) (deadline time.Time, set bool) {
	if pod.Spec.ActiveDeadlineSeconds == nil || pod.Status.StartTime == nil {
		return time.Time{}, false
	}
	return pod.Status.StartTime.Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second), true
}

func terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

// IsSidecar reports whether an init container keeps running beside the others.
func IsSidecar(initContainer *corev1.Container) bool {
	return ptr.Deref(initContainer.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

// Passed reports whether an init container lets the next container start.
func Passed(initContainer *corev1.Container, status *corev1.ContainerStatus) bool {
	if IsSidecar(initContainer) {
		return ptr.Deref(status.Started, false)
	}
	return succeeded(*status)
}

// Of returns the status to report. It keeps what others wrote, and shares memory with its arguments.
func Of(pod *corev1.Pod, seen Observation) corev1.PodStatus {
	status := pod.Status
	status.ObservedGeneration = pod.Generation
	status.InitContainerStatuses, status.ContainerStatuses = seen.InitContainers, seen.Containers
	status.EphemeralContainerStatuses = seen.EphemeralContainers
	if status.StartTime == nil {
		status.StartTime = &seen.Time
	}
	if seen.HostIP != "" {
		status.HostIP, status.HostIPs = seen.HostIP, []corev1.HostIP{{IP: seen.HostIP}}
	}
	if seen.PodIP != "" {
		status.PodIP, status.PodIPs = seen.PodIP, []corev1.PodIP{{IP: seen.PodIP}}
	}
	if seen.Failure != nil {
		status.Reason, status.Message = seen.Failure.Reason, seen.Failure.Message
	}
	status.Phase = phase(pod, seen)
	status.Conditions = conditions(pod, seen, status.Phase)
	return status
}

func phase(pod *corev1.Pod, seen Observation) corev1.PodPhase {
	over := seen.Stopped || Done(pod, seen) && !slices.ContainsFunc(seen.InitContainers, running)
	switch {
	case seen.Failure != nil, over && !all(seen.Containers, succeeded):
		return corev1.PodFailed
	case over:
		return corev1.PodSucceeded
	case !all(seen.Containers, HasRun):
		return corev1.PodPending
	}
	return corev1.PodRunning
}

// Done reports whether the Pod has come to its own end, so that its sidecars are to stop.
func Done(pod *corev1.Pod, seen Observation) bool {
	final := func(c corev1.ContainerStatus) bool {
		return exited(c) && !Restarts(pod.Spec.RestartPolicy, c.State.Terminated.ExitCode)
	}
	for i, status := range seen.InitContainers {
		if !IsSidecar(&pod.Spec.InitContainers[i]) && final(status) && !succeeded(status) {
			return true
		}
	}
	return all(seen.Containers, final)
}

// Restarts reports whether a policy has a container start again after an exit.
func Restarts(policy corev1.RestartPolicy, exitCode int32) bool {
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && exitCode != 0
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
