package admission

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
)

// The types of container, as messages name them.
const (
	initContainer      = "init container"
	regularContainer   = "container"
	ephemeralContainer = "ephemeral container"
)

// containers yields each container of a Pod with its type.
func containers(pod *corev1.Pod) iter.Seq2[string, *corev1.Container] {
	return func(yield func(string, *corev1.Container) bool) {
		for i := range pod.Spec.Containers {
			if !yield(regularContainer, &pod.Spec.Containers[i]) {
				return
			}
		}
		for i := range pod.Spec.InitContainers {
			if !yield(initContainer, &pod.Spec.InitContainers[i]) {
				return
			}
		}
		for i := range pod.Spec.EphemeralContainers {
			if !yield(ephemeralContainer, (*corev1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}
