package podstate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"
)

// ResizeAnswered reports whether an update of the status can change the size that the Pod counts
// with: its node has carried out a resize, or has changed its mind on whether it ever can.
func ResizeAnswered(old, cur *corev1.Pod) bool {
	return resourcehelper.IsPodResizeInfeasible(old) != resourcehelper.IsPodResizeInfeasible(cur) ||
		!slices.EqualFunc(old.Status.ContainerStatuses, cur.Status.ContainerStatuses, sameSize) ||
		!slices.EqualFunc(old.Status.InitContainerStatuses, cur.Status.InitContainerStatuses, sameSize)
}

func sameSize(a, b corev1.ContainerStatus) bool {
	return equality.Semantic.DeepEqual(a.Resources, b.Resources) && equality.Semantic.DeepEqual(a.AllocatedResources, b.AllocatedResources)
}
