package core

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func resize(set features.Set) registry.Part[*corev1.Pod] {
	return registry.Part[*corev1.Pod]{
		Take: func(next, sent *corev1.Pod) {
			next.Spec.Containers = withSizes(next.Spec.Containers, sent.Spec.Containers)
			next.Spec.InitContainers = withSizes(next.Spec.InitContainers, sent.Spec.InitContainers)
			if set.Enabled(features.InPlacePodLevelResourcesVerticalScaling) {
				next.Spec.Resources = sent.Spec.Resources
			}
			if set.Enabled(features.InPlacePodVerticalScalingMemoryBackedVolumes) {
				next.Spec.Volumes = sent.Spec.Volumes
			}
		},
		Ignores:  []string{"status"},
		Validate: check.UpdateRules(validateResize),
	}
}

func sameName(a, b corev1.Container) bool { return a.Name == b.Name }

// withSizes takes only what concerns sizes from sent, unless it lists other containers. Validation then refuses those,
// and also a changed resizePolicy.
func withSizes(containers, sent []corev1.Container) []corev1.Container {
	if !slices.EqualFunc(containers, sent, sameName) {
		return sent
	}
	for i, c := range sent {
		containers[i].Resources, containers[i].ResizePolicy = c.Resources, c.ResizePolicy
	}
	return containers
}

const onlyComputeResources = "only cpu and memory resources are mutable"

func validateResize(at check.Field, pod, old *corev1.Pod) {
	switch {
	case isMirror(pod):
		at.Child("").Forbidden("static pods cannot be resized")
	case pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows:
		at.Child("").Forbidden("windows pods cannot be resized")
	case pod.Spec.Resources != nil && !at.Enabled(features.InPlacePodLevelResourcesVerticalScaling):
		at.Child("").Forbidden("pods with pod-level resources cannot be resized")
	default:
		check.Ratcheted(at, podspec.ValidatePod, pod, old)
		at = at.Child("spec")
		if at.Passes(func() {
			validateSameContainers(at.Child("containers"), pod.Spec.Containers, old.Spec.Containers)
			validateSameContainers(at.Child("initContainers"), pod.Spec.InitContainers, old.Spec.InitContainers)
		}) {
			validateNewSizes(at, pod.Spec, old)
		}
	}
}

func validateSameContainers(at check.Field, containers, old []corev1.Container) {
	if len(containers) != len(old) {
		at.Forbidden("a resize may not add or remove containers")
		return
	}
	for i, c := range containers {
		at.Index(i).Child("name").ForbidIf(c.Name != old[i].Name, "a resize may not rename or reorder containers")
	}
}

// validateNewSizes checks each change that is allowed and undoes it on a copy. Whatever still differs is refused.
func validateNewSizes(spec check.Field, rest corev1.PodSpec, old *corev1.Pod) {
	was := &old.Spec
	validateSameClass(spec, &rest, was)
	spec.ForbidIf(!nodeResizes(old), "Pod running on node without support for resize")
	for i, c := range rest.InitContainers {
		spec.ForbidIf(!podspec.IsSidecar(&c) && !spec.Enabled(features.InPlacePodVerticalScalingInitContainers) &&
			!same(c.Resources, was.InitContainers[i].Resources), "resources for non-sidecar init containers are immutable")
	}
	rest.Containers = undoSizes(spec, spec.Child("containers"), rest.Containers, was.Containers)
	rest.InitContainers = undoSizes(spec, spec.Child("initContainers"), rest.InitContainers, was.InitContainers)
	var none corev1.ResourceRequirements
	validateNewSize(spec, spec, ptr.Deref(rest.Resources, none), ptr.Deref(was.Resources, none))
	rest.Resources, rest.Volumes = was.Resources, undoMemoryVolumes(rest.Volumes, was.Volumes)
	spec.ForbidIf(!same(&rest, was), onlyComputeResources)
}

func validateSameClass(at check.Field, spec, was *corev1.PodSpec) {
	class := podspec.QOSClass(spec)
	at.Must(class == podspec.QOSClass(was), class, "Pod QOS Class may not change as a result of resizing")
}

// nodeResizes reports false if the Pod's node runs a container and does not say with which resources.
func nodeResizes(pod *corev1.Pod) bool {
	for _, status := range pod.Status.ContainerStatuses {
		if status.State.Running != nil {
			return status.Resources != nil
		}
	}
	return true
}

// undoSizes checks the new resources of containers, and returns a copy with the old ones.
func undoSizes(spec, list check.Field, containers, old []corev1.Container) []corev1.Container {
	containers = slices.Clone(containers)
	for i, c := range containers {
		at, before := list.Index(i), old[i].Resources
		validateNewSize(spec, at, c.Resources, before)
		if at.Enabled(features.ResizeSubresource) && !at.Enabled(features.MemoryLimitDecrease) {
			at.Child("resources", "limits").Key(string(corev1.ResourceMemory)).ForbidIf(lowersMemoryInPlace(&c, before),
				"may be added or lowered only with the resizePolicy RestartContainer")
		}
		containers[i].Resources = before
	}
	return containers
}

func lowersMemoryInPlace(c *corev1.Container, before corev1.ResourceRequirements) bool {
	restart := corev1.ContainerResizePolicy{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer}
	limit, was := c.Resources.Limits.Memory(), before.Limits.Memory()
	return !limit.IsZero() && (was.IsZero() || limit.Cmp(*was) < 0) && !slices.Contains(c.ResizePolicy, restart)
}

// validateNewSize checks the resources of the container, or the spec, that is at owner.
func validateNewSize(spec, owner check.Field, now, before corev1.ResourceRequirements) {
	keeps := func(now, before corev1.ResourceList) bool { return sets.KeySet(now).IsSuperset(sets.KeySet(before)) }
	owner.Child("resources", "requests").ForbidIf(!keeps(now.Requests, before.Requests), "resource requests cannot be removed")
	owner.Child("resources", "limits").ForbidIf(!keeps(now.Limits, before.Limits), "resource limits cannot be removed")
	fixed := func(list corev1.ResourceList) corev1.ResourceList {
		list = maps.Clone(list)
		delete(list, corev1.ResourceCPU)
		delete(list, corev1.ResourceMemory)
		return list
	}
	spec.ForbidIf(!same(fixed(now.Requests), fixed(before.Requests)) ||
		!same(fixed(now.Limits), fixed(before.Limits)) || !same(now.Claims, before.Claims), onlyComputeResources)
}

// undoMemoryVolumes returns a copy in which each volume in memory that has a sizeLimit has its old one.
func undoMemoryVolumes(volumes, old []corev1.Volume) []corev1.Volume {
	limited := func(dir *corev1.EmptyDirVolumeSource) bool {
		return dir != nil && dir.Medium == corev1.StorageMediumMemory && dir.SizeLimit != nil && !dir.SizeLimit.IsZero()
	}
	volumes = slices.Clone(volumes)
	for i := range min(len(volumes), len(old)) {
		if limited(volumes[i].EmptyDir) && limited(old[i].EmptyDir) {
			dir := *volumes[i].EmptyDir
			dir.SizeLimit = old[i].EmptyDir.SizeLimit
			volumes[i].EmptyDir = &dir
		}
	}
	return volumes
}
