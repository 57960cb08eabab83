package podstate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"
)

// ResizeStatusChanged reports whether a status update can change the resources that the Pod counts as using: its kubelet has
// carried out an in-place resize, or has changed whether it reports one as infeasible.
func ResizeStatusChanged(old, cur *corev1.Pod) bool {
	return resourcehelper.IsPodResizeInfeasible(old) != resourcehelper.IsPodResizeInfeasible(cur) ||
		!slices.EqualFunc(old.Status.ContainerStatuses, cur.Status.ContainerStatuses, sameResources) ||
		!slices.EqualFunc(old.Status.InitContainerStatuses, cur.Status.InitContainerStatuses, sameResources)
}

func sameResources(a, b corev1.ContainerStatus) bool {
	return equality.Semantic.DeepEqual(a.Resources, b.Resources) &&
		equality.Semantic.DeepEqual(a.AllocatedResources, b.AllocatedResources)
}
