package core

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

// ValidateInlineVolume checks the spec that stands for a Pod's own volume in a VolumeAttachment.
func ValidateInlineVolume(at check.Field, spec *corev1.PersistentVolumeSpec) {
	const inline = " in the context of inline volumes"
	podspec.ValidateAccessModes(at.Child("accessModes"), spec.AccessModes)
	at.Child("csi").Require(spec.CSI != nil)
	validatePersistentSource(at, &corev1.PersistentVolume{Spec: *spec})
	at.Child("claimRef").ForbidIf(spec.ClaimRef != nil, "may not be specified"+inline)
	at.Child("capacity").ForbidIf(len(spec.Capacity) > 0, "may not be specified"+inline)
	at.Child("nodeAffinity").ForbidIf(spec.NodeAffinity != nil, "may not be specified"+inline)
	at.Child("storageClassName").ForbidIf(spec.StorageClassName != "", "may not be specified"+inline)
	policy, mode := spec.PersistentVolumeReclaimPolicy, spec.VolumeMode
	at.Child("persistentVolumeReclaimPolicy").ForbidIf(
		policy != "" && policy != corev1.PersistentVolumeReclaimRetain, "may only be Retain"+inline)
	at.Child("volumeMode").ForbidIf(mode != nil && *mode != corev1.PersistentVolumeFilesystem, "may only be Filesystem"+inline)
}
