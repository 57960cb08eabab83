package simulated

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// The functions in this file set the fields of a status that depend on features. One that the server would drop stays
// empty, or else the status would never count as written.

func (s *simulation) enabled(feature features.Feature) bool {
	return s.node.settings.Features.Enabled(feature)
}

// describe reports what a container that starts has been given.
func (s *simulation) describe(c container) {
	if c.Status.Resources == nil && c.Role != podstatus.Ephemeral && s.enabled(features.InPlacePodVerticalScaling) {
		c.allocate()
	}
	if s.enabled(features.RecursiveReadOnlyMounts) {
		c.Status.VolumeMounts = podstatus.MountStatuses(c.Spec)
		for i, mount := range c.Status.VolumeMounts {
			if image := s.volume(mount.Name).Image; image != nil && s.enabled(features.ImageVolumeWithDigest) {
				c.Status.VolumeMounts[i].VolumeStatus = &corev1.VolumeStatus{
					Image: &corev1.ImageVolumeStatus{ImageRef: imageID(image.Reference)},
				}
			}
		}
	}
	if s.enabled(features.SupplementalGroupsPolicy) {
		c.Status.User = userOf(s.pod, c.Spec)
	}
}

// userOf returns whom a container runs as, or nil if that depends on its image.
func userOf(pod *corev1.Pod, c *corev1.Container) *corev1.ContainerUser {
	shared := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	user, group := cmp.Or(own.RunAsUser, shared.RunAsUser), cmp.Or(own.RunAsGroup, shared.RunAsGroup)
	if user == nil || group == nil {
		return nil
	}
	groups := append([]int64{*group, ptr.Deref(shared.FSGroup, *group)}, shared.SupplementalGroups...)
	slices.Sort(groups)
	return &corev1.ContainerUser{
		Linux: &corev1.LinuxContainerUser{UID: *user, GID: *group, SupplementalGroups: slices.Compact(groups)},
	}
}

// completeStatus adjusts a generated status, whose conditions are its own.
func (s *simulation) completeStatus(status *corev1.PodStatus) {
	if !s.enabled(features.PodObservedGenerationTracking) {
		status.ObservedGeneration = 0
		for i := range status.Conditions {
			status.Conditions[i].ObservedGeneration = 0
		}
	}
	if s.enabled(features.InPlacePodLevelResourcesVerticalScaling) && s.resourcesGranted {
		status.Resources = s.pod.Spec.Resources
		status.AllocatedResources = resourcehelper.PodRequests(s.pod, resourcehelper.PodResourcesOptions{})
		if len(status.AllocatedResources) == 0 {
			status.AllocatedResources = nil
		}
	}
}

// volume returns the source of one of the Pod's volumes.
func (s *simulation) volume(name string) corev1.VolumeSource {
	for _, volume := range s.pod.Spec.Volumes {
		if volume.Name == name {
			return volume.VolumeSource
		}
	}
	return corev1.VolumeSource{}
}
