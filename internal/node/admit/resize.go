package admit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

var resizable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// Resized reports whether a container asks for other resources than it has.
func Resized(c *corev1.Container, have *corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool { return differ(name, &c.Resources, have) })
}

// PodResized reports whether a Pod asks for other pod-level resources than its status reports.
func PodResized(pod *corev1.Pod) bool {
	want, have := pod.Spec.Resources, pod.Status.Resources
	return want != nil && have != nil &&
		slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool { return differ(name, want, have) })
}

// ResizeRestarts reports whether the container's resizePolicy needs a restart for the change.
func ResizeRestarts(c *corev1.Container, have *corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
		return p.RestartPolicy == corev1.RestartContainer && differ(p.ResourceName, &c.Resources, have)
	})
}

func differ(name corev1.ResourceName, want, have *corev1.ResourceRequirements) bool {
	return !want.Requests[name].Equal(have.Requests[name]) || !want.Limits[name].Equal(have.Limits[name])
}

// Resize adds to a what a Pod wants beyond what it holds, or returns why the resize is infeasible or deferred. The
// receiver is the total of all Pods on the node.
func (a Amounts) Resize(wanted, held Amounts, allocatable corev1.ResourceList) *podstatus.Failure {
	var deferred *podstatus.Failure
	capacities := amounts(allocatable)
	for _, name := range resizable {
		want, capacity := wanted[name], capacities[name]
		switch others := a[name] - held[name]; {
		case want <= held[name]:
		case want > capacity:
			return &podstatus.Failure{
				Reason: corev1.PodReasonInfeasible,
				Message: fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", name, want,
					capacity),
			}
		case want > capacity-others:
			deferred = &podstatus.Failure{Reason: corev1.PodReasonDeferred, Message: notEnough(name, want, others, capacity)}
		}
	}
	if deferred != nil {
		return deferred
	}
	for _, name := range resizable {
		a[name] += max(wanted[name]-held[name], 0) // a decrease counts only once it has been stored
	}
	return nil
}

func notEnough(name corev1.ResourceName, want, used, capacity int64) string {
	return fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d",
		name, want, used, capacity)
}

// WithAllocatedResources returns a shallow copy of the Pod whose spec has the resources that its status reports.
func WithAllocatedResources(pod *corev1.Pod) *corev1.Pod {
	allocated := map[string]*corev1.ResourceRequirements{}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		allocated[status.Name] = status.Resources
	}
	held := withResources(pod, allocated)
	if pod.Spec.Resources != nil && pod.Status.Resources != nil {
		held.Spec.Resources = pod.Status.Resources
	}
	return held
}

func withResources(pod *corev1.Pod, allocated map[string]*corev1.ResourceRequirements) *corev1.Pod {
	with := func(specs []corev1.Container) []corev1.Container {
		specs = slices.Clone(specs)
		for i := range specs {
			if resources := allocated[specs[i].Name]; resources != nil {
				specs[i].Resources = *resources
			}
		}
		return specs
	}
	pod = new(*pod)
	pod.Spec.InitContainers, pod.Spec.Containers = with(pod.Spec.InitContainers), with(pod.Spec.Containers)
	return pod
}
