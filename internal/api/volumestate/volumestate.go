// Package volumestate matches PersistentVolumeClaims with PersistentVolumes, so that the scheduler and the volume
// controllers agree on which claims a Pod has and on which volume a claim should get.
package volumestate

import (
	"cmp"
	"hash/crc32"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// ClaimName returns the name of the PersistentVolumeClaim behind one of a Pod's volumes, or "" if it has none.
func ClaimName(pod *corev1.Pod, volume *corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, volume)
	}
	return ""
}

// Bound reports whether the binder has finished binding the claim.
func Bound(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName != "" && metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnBindCompleted)
}

// WaitsForConsumer reports whether a StorageClass, which may be nil, has the binding mode WaitForFirstConsumer. The
// scheduler then picks the volume.
func WaitsForConsumer(class *storagev1.StorageClass) bool {
	return class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// Free reports whether any claim may take the volume.
func Free(volume *corev1.PersistentVolume) bool {
	return volume.Spec.ClaimRef == nil && volume.Status.Phase == corev1.VolumeAvailable && volume.DeletionTimestamp == nil
}

// Mismatch returns why a volume cannot satisfy a claim, or "" if it can. It ignores StorageClasses and selectors.
func Mismatch(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	switch {
	case volume.DeletionTimestamp != nil:
		return `the volume is marked for deletion "` + volume.Name + `"`
	case volume.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0:
		return "requested PV is too small"
	case ptr.Deref(volume.Spec.VolumeAttributesClassName, "") != ptr.Deref(claim.Spec.VolumeAttributesClassName, ""):
		return "volumeAttributesClassName does not match"
	case volumehelper.CheckVolumeModeMismatches(&claim.Spec, &volume.Spec):
		return "incompatible volumeMode"
	case !volumehelper.CheckAccessModes(claim, volume):
		return "incompatible accessMode"
	}
	return ""
}

// ReservedFor reports whether the volume's claimRef names the claim, and the volume satisfies it.
func ReservedFor(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return volumehelper.IsVolumeBoundToClaim(volume, claim) && Mismatch(volume, claim) == ""
}

// Suits returns a predicate that is true for the free volumes that the claim may be bound to.
func Suits(claim *corev1.PersistentVolumeClaim) func(*corev1.PersistentVolume) bool {
	class := volumehelper.GetPersistentVolumeClaimClass(claim)
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(claim.Spec.Selector, &metav1.LabelSelector{}))
	return func(volume *corev1.PersistentVolume) bool {
		return err == nil && Free(volume) && volumehelper.GetPersistentVolumeClass(volume) == class &&
			selector.Matches(labels.Set(volume.Labels)) && Mismatch(volume, claim) == ""
	}
}

// ByFit orders volumes by how little of them the claim would waste: fewest access modes, then least size.
// Each claim breaks ties by a different hash, so that claims bound at one time seldom race for the same volume.
func ByFit(claim *corev1.PersistentVolumeClaim) func(a, b *corev1.PersistentVolume) int {
	tieBreaker := func(volume *corev1.PersistentVolume) uint32 {
		return crc32.ChecksumIEEE([]byte(volume.Name + claim.Name))
	}
	return func(a, b *corev1.PersistentVolume) int {
		return cmp.Or(
			cmp.Compare(len(a.Spec.AccessModes), len(b.Spec.AccessModes)),
			a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()),
			cmp.Compare(tieBreaker(a), tieBreaker(b)),
			cmp.Compare(a.Name, b.Name),
		)
	}
}

// Reserve sets the volume's claimRef to the claim. Two claims may race for one volume: the update that stores this
// change is conditional on the resourceVersion, so only one of them wins.
func Reserve(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) {
	if volume.Spec.ClaimRef == nil {
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, volumehelper.AnnBoundByController, "yes")
	}
	volume.Spec.ClaimRef = Reference(claim)
}

// Reference returns the claimRef of a volume that belongs to the claim.
func Reference(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim",
		Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
	}
}

// DefaultAnnotation is "true" on a default StorageClass.
const DefaultAnnotation = "storageclass.kubernetes.io/is-default-class"

const betaDefaultAnnotation = "storageclass.beta.kubernetes.io/is-default-class"

// DefaultClass returns the newest default StorageClass, or nil. A tie goes to the one that is earlier in the list.
func DefaultClass(classes []*storagev1.StorageClass) (newest *storagev1.StorageClass) {
	for _, class := range classes {
		isDefault := class.Annotations[DefaultAnnotation] == "true" || class.Annotations[betaDefaultAnnotation] == "true"
		if isDefault && (newest == nil || newest.CreationTimestamp.Before(&class.CreationTimestamp)) {
			newest = class
		}
	}
	return newest
}
