package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// ContainersColumn is the wide column of a template's container names.
func ContainersColumn[T registry.Object](spec func(T) *corev1.PodSpec) registry.Column[T] {
	return registry.Text("Containers", "The names of the template's containers.", func(obj T) string {
		return joinContainers(spec(obj), func(c corev1.Container) string { return c.Name })
	}).Wide()
}

// ImagesColumn is the wide column of a template's images.
func ImagesColumn[T registry.Object](spec func(T) *corev1.PodSpec) registry.Column[T] {
	return registry.Text("Images", "The images of the template's containers.", func(obj T) string {
		return joinContainers(spec(obj), func(c corev1.Container) string { return c.Image })
	}).Wide()
}

func joinContainers(spec *corev1.PodSpec, part func(corev1.Container) string) string {
	parts := make([]string, len(spec.Containers))
	for i, c := range spec.Containers {
		parts[i] = part(c)
	}
	return strings.Join(parts, ",")
}
