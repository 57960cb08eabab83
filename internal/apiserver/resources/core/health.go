package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// These are the rules for what drivers report of the health of devices and volumes.

const (
	maxHealthConditions    = 16
	maxHealthReasonLength  = 256
	maxHealthMessageLength = 1024
)

func validateDeviceHealth(at check.Field, devices []corev1.ResourceHealth) {
	seen := check.Unique[corev1.ResourceID]{}
	for at, device := range check.Each(at, devices) {
		seen.Add(at.Child("resourceID"), device.ResourceID)
		check.OneOf(at.Child("health"), device.Health,
			corev1.ResourceHealthStatusHealthy, corev1.ResourceHealthStatusUnhealthy, corev1.ResourceHealthStatusUnknown)
		at.Child("message").MaxBytes(len(ptr.Deref(device.Message, "")), maxHealthMessageLength)
	}
}

func validatePodVolumeHealth(at check.Field, pod *corev1.Pod) {
	if len(pod.Status.VolumeHealth) == 0 {
		return
	}
	declared, seen := sets.New[string](), check.Unique[string]{}
	for _, volume := range pod.Spec.Volumes {
		declared.Insert(volume.Name)
	}
	for at, volume := range check.Each(at, pod.Status.VolumeHealth) {
		if at.Child("name").Need(volume.Name) && !declared.Has(volume.Name) {
			at.Child("name").NotFound(volume.Name)
		}
		seen.Add(at, volume.Name)
		validateVolumeHealth(at.Child("healthConditions"), volume.HealthConditions)
	}
}

func validateVolumeHealth(at check.Field, conditions []corev1.VolumeHealthCondition) {
	at.MaxItems(len(conditions), maxHealthConditions)
	seen := check.Unique[string]{}
	for at, c := range check.Each(at, conditions) {
		check.NeedOneOf(at.Child("status"), c.Status,
			corev1.VolumeHealthDataLoss, corev1.VolumeHealthDegraded, corev1.VolumeHealthInaccessible)
		at.Child("reason").Need(c.Reason)
		at.Child("reason").MaxBytes(len(c.Reason), maxHealthReasonLength)
		at.Child("message").MaxBytes(len(c.Message), maxHealthMessageLength)
		seen.Add(at, string(c.Status)+" "+c.Reason)
	}
}
