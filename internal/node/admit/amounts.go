package admit

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Amounts holds quantities in the units of the kubelet's messages: millicores for CPU, and otherwise whole units such
// as bytes.
type Amounts map[corev1.ResourceName]int64

// Requests returns what a Pod's spec asks for.
func Requests(pod *corev1.Pod) Amounts {
	return amounts(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

// Held returns what a Pod's status says that it has. Each new Pod costs a call for every other Pod of its node, so the
// usual one, with a single container, is neither copied nor added up.
func Held(pod *corev1.Pod) Amounts {
	spec, statuses := &pod.Spec, pod.Status.ContainerStatuses
	switch {
	case len(spec.Containers) != 1 || len(spec.InitContainers) > 0 || spec.Resources != nil || spec.Overhead != nil:
		return Requests(WithAllocatedResources(pod))
	case len(statuses) == 1 && statuses[0].Resources != nil:
		return amounts(statuses[0].Resources.Requests)
	}
	return amounts(spec.Containers[0].Resources.Requests)
}

func amounts(list corev1.ResourceList) Amounts {
	all := Amounts{}
	for name := range list {
		quantity := list.Name(name, resource.DecimalSI)
		if name == corev1.ResourceCPU {
			all[name] = quantity.MilliValue()
		} else {
			all[name] = quantity.Value()
		}
	}
	return all
}

// Add adds other to a.
func (a Amounts) Add(other Amounts) {
	for name, amount := range other {
		a[name] += amount
	}
}
