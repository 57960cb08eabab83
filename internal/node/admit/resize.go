// Package admit decides whether a node has room for a Pod, and for a Pod that grows.
package admit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

var resizable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// Resized reports whether a container asks for other resources than it has.
func Resized(c *corev1.Container, have *corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool { return differ(name, &c.Resources, have) })
}

// ResizeRestarts reports whether it must start again to get them.
func ResizeRestarts(c *corev1.Container, have *corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
		return p.RestartPolicy == corev1.RestartContainer && differ(p.ResourceName, &c.Resources, have)
	})
}

func differ(name corev1.ResourceName, want, have *corev1.ResourceRequirements) bool {
	return !want.Requests[name].Equal(have.Requests[name]) || !want.Limits[name].Equal(have.Limits[name])
}

// Amounts are in the units of a kubelet's messages: thousandths of a CPU, and bytes.
type Amounts map[corev1.ResourceName]int64

// Requests returns what a Pod's spec asks for.
func Requests(pod *corev1.Pod) Amounts {
	return amounts(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

func amounts(list corev1.ResourceList) Amounts {
	all := Amounts{}
	for name := range list {
		quantity := list.Name(name, resource.DecimalSI)
		if all[name] = quantity.Value(); name == corev1.ResourceCPU {
			all[name] = quantity.MilliValue()
		}
	}
	return all
}

// Add counts another's in.
func (a Amounts) Add(other Amounts) {
	for name, amount := range other {
		a[name] += amount
	}
}

// Grow counts in what a Pod wants beyond what it holds, or says why the node cannot give that. The receiver is what all its Pods hold.
func (a Amounts) Grow(wanted, held Amounts, allocatable corev1.ResourceList) *podstatus.Failure {
	var deferred *podstatus.Failure
	capacities := amounts(allocatable)
	for _, name := range resizable {
		want, capacity := wanted[name], capacities[name]
		switch others := a[name] - held[name]; {
		case want <= held[name]:
		case want > capacity:
			return &podstatus.Failure{Reason: corev1.PodReasonInfeasible,
				Message: fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", name, want, capacity)}
		case want > capacity-others:
			deferred = &podstatus.Failure{Reason: corev1.PodReasonDeferred, Message: notEnough(name, want, others, capacity)}
		}
	}
	if deferred != nil {
		return deferred
	}
	for _, name := range resizable {
		a[name] += max(wanted[name]-held[name], 0) // what it frees counts once that is stored
	}
	return nil
}

func notEnough(name corev1.ResourceName, want, used, capacity int64) string {
	return fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", name, want, used, capacity)
}

// AsReported returns a shallow copy of the Pod whose spec has the resources that its status says it was granted.
func AsReported(pod *corev1.Pod) *corev1.Pod {
	granted := map[string]*corev1.ResourceRequirements{}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		granted[status.Name] = status.Resources
	}
	return sized(pod, granted)
}

func sized(pod *corev1.Pod, granted map[string]*corev1.ResourceRequirements) *corev1.Pod {
	with := func(specs []corev1.Container) []corev1.Container {
		specs = slices.Clone(specs)
		for i := range specs {
			if resources := granted[specs[i].Name]; resources != nil {
				specs[i].Resources = *resources
			}
		}
		return specs
	}
	pod = new(*pod)
	pod.Spec.InitContainers, pod.Spec.Containers = with(pod.Spec.InitContainers), with(pod.Spec.Containers)
	return pod
}
