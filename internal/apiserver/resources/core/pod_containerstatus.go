package core

import (
	"cmp"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const maxImageRefLength = 256

func dropFromContainerStatuses(list check.Field, statuses []corev1.ContainerStatus) {
	for i := range statuses {
		at, status := list.Index(i), &statuses[i]
		check.Drop(at.Child("resources"), features.InPlacePodVerticalScaling, &status.Resources)
		check.Drop(at.Child("allocatedResources"), features.InPlacePodVerticalScaling, &status.AllocatedResources)
		check.Drop(at.Child("user"), features.SupplementalGroupsPolicy, &status.User)
		check.Drop(at.Child("allocatedResourcesStatus"), features.ResourceHealthStatus, &status.AllocatedResourcesStatus)
		for at, resource := range check.Each(at.Child("allocatedResourcesStatus"), status.AllocatedResourcesStatus) {
			for j := range resource.Resources {
				check.Drop(at.Child("resources").Index(j).Child("message"),
					features.ResourceHealthStatusMessage, &resource.Resources[j].Message)
			}
		}
		for j := range status.VolumeMounts {
			at, mount := at.Child("volumeMounts").Index(j), &status.VolumeMounts[j]
			check.Drop(at.Child("recursiveReadOnly"), features.RecursiveReadOnlyMounts, &mount.RecursiveReadOnly)
			check.Drop(at.Child("volumeStatus"), features.ImageVolumeWithDigest, &mount.VolumeStatus)
		}
	}
}

func validateContainerStatuses(at check.Field, pod, old *corev1.Pod) {
	containers := map[string]*corev1.Container{}
	for c := range podspec.Containers(&pod.Spec) {
		containers[c.Name] = c
	}
	validate := func(list check.Field, statuses, before []corev1.ContainerStatus, policy corev1.RestartPolicy) {
		ended := endedForGood(before, containers, policy)
		for at, status := range check.Each(list, statuses) {
			at.Child("state").ForbidIf(ended[status.Name] && status.State.Terminated == nil,
				"may not be transitioned to non-terminated state")
			validateContainerStatus(at, &status, containers[status.Name], pod)
		}
	}
	now, was, policy := &pod.Status, &old.Status, pod.Spec.RestartPolicy
	if podspec.RestartsAllContainers(&pod.Spec) {
		was = &corev1.PodStatus{} // no end is for good
	}
	validate(at.Child("containerStatuses"), now.ContainerStatuses, was.ContainerStatuses, policy)
	validate(at.Child("initContainerStatuses"), now.InitContainerStatuses, was.InitContainerStatuses, policy)
	validate(at.Child("ephemeralContainerStatuses"), now.EphemeralContainerStatuses,
		old.Status.EphemeralContainerStatuses, corev1.RestartPolicyNever)
}

// endedForGood names the containers that have exited, and that nothing restarts.
func endedForGood(
	statuses []corev1.ContainerStatus, containers map[string]*corev1.Container, policy corev1.RestartPolicy,
) map[string]bool {
	ended := map[string]bool{}
	for _, status := range statuses {
		if exit := status.State.Terminated; exit != nil {
			ended[status.Name] = !podspec.MayRestart(cmp.Or(containers[status.Name], &corev1.Container{}), policy, exit.ExitCode)
		}
	}
	return ended
}

// validateContainerStatus takes a nil container if the spec has none of that name.
func validateContainerStatus(at check.Field, status *corev1.ContainerStatus, c *corev1.Container, pod *corev1.Pod) {
	if user := status.User; user != nil && user.Linux != nil {
		at := at.Child("user", "linux")
		at.ForbidIf(pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows, "may not be set for a Windows Pod")
		check.Range(at.Child("uid"), user.Linux.UID, 0, math.MaxUint32)
		check.Range(at.Child("gid"), user.Linux.GID, 0, math.MaxUint32)
		for at, group := range check.Each(at.Child("supplementalGroups"), user.Linux.SupplementalGroups) {
			check.Range(at, group, 0, math.MaxUint32)
		}
	}
	for at, mount := range check.Each(at.Child("volumeMounts"), status.VolumeMounts) {
		if volume := mount.VolumeStatus; volume != nil && volume.Image != nil {
			at := at.Child("volumeStatus", "image", "imageRef")
			at.Need(volume.Image.ImageRef)
			at.MaxBytes(len(volume.Image.ImageRef), maxImageRefLength)
		}
	}
	for at, resource := range check.Each(at.Child("allocatedResourcesStatus"), status.AllocatedResourcesStatus) {
		at.Child("name").Must(c == nil || asksFor(pod, c, resource.Name),
			resource.Name, "must be one of the container's requests or claims")
		validateDeviceHealth(at.Child("resources"), resource.Resources)
	}
}

// asksFor reports whether a container has a request of that name, or a claim that it names as "claim:NAME/REQUEST".
func asksFor(pod *corev1.Pod, c *corev1.Container, name corev1.ResourceName) bool {
	claimed, isClaim := strings.CutPrefix(string(name), "claim:")
	if !isClaim {
		_, requested := c.Resources.Requests[name]
		return requested
	}
	claim, request, _ := strings.Cut(claimed, "/")
	extended := pod.Status.ExtendedResourceClaimStatus
	return extended != nil && extended.ResourceClaimName == claim ||
		slices.Contains(c.Resources.Claims, corev1.ResourceClaim{Name: claim, Request: request})
}
