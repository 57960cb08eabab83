// Package podspec validates and defaults Pod specs, for Pods and for every kind that holds a Pod
// template or a volume source.
package podspec

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
)

// Containers yields the init, regular and ephemeral containers, in that order.
func Containers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// IsSidecar reports whether an init container keeps running beside the regular ones.
func IsSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func containerNames(spec *corev1.PodSpec) sets.Set[string] {
	names := sets.New[string]()
	for c := range Containers(spec) {
		names.Insert(c.Name)
	}
	return names
}

// DefaultGated sets the defaults of a spec that depend on a feature.
func DefaultGated(spec *corev1.PodSpec, set features.Set) {
	if set.Enabled(features.ImageVolume) {
		poddefaults.ImageVolumes(spec)
	}
}

// DefaultGatedIn is the DefaultGated of a kind that has a template.
func DefaultGatedIn[T any](spec func(T) *corev1.PodSpec) func(T, features.Set) {
	return func(obj T, set features.Set) { DefaultGated(spec(obj), set) }
}
