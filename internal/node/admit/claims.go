package admit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// CheckClaim returns why the claim behind one of a Pod's volumes cannot be mounted.
func CheckClaim(pod *corev1.Pod, volume *corev1.Volume, claim *corev1.PersistentVolumeClaim) error {
	if !volumestate.Bound(claim) {
		return fmt.Errorf("the claim %s is not bound", claim.Name)
	}
	block := ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	switch mounted, attached := UseOf(pod, volume.Name); {
	case block && mounted:
		return fmt.Errorf("the claim %s has the volumeMode Block, and is among a container's volumeMounts", claim.Name)
	case !block && attached:
		return fmt.Errorf("the claim %s has the volumeMode Filesystem, and is among a container's volumeDevices", claim.Name)
	case volume.Ephemeral != nil:
		return ephemeral.VolumeIsForPod(pod, claim)
	}
	return nil
}

// CheckVolume returns why the node cannot mount the PersistentVolume that a claim names.
func CheckVolume(node *corev1.Node, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) error {
	// The binding is checked from the volume's side too, because the author of a claim can name any volume.
	if volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID {
		return fmt.Errorf("the PersistentVolume %s is not bound to the claim %s", volume.Name, claim.Name)
	}
	// A Pod that bypassed the scheduler may be on the wrong node, where it would find an empty folder in place of its
	// data.
	if volumehelper.CheckNodeAffinity(volume, node.Labels) != nil {
		return fmt.Errorf("the PersistentVolume %s is on another node", volume.Name)
	}
	return nil
}

// UseOf reports whether any container mounts a volume, and whether any has it as a device. A node sets up no other.
func UseOf(pod *corev1.Pod, volume string) (mounted, asDevice bool) {
	note := func(mounts []corev1.VolumeMount, devices []corev1.VolumeDevice) {
		mounted = mounted || slices.ContainsFunc(mounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
		asDevice = asDevice || slices.ContainsFunc(devices, func(d corev1.VolumeDevice) bool { return d.Name == volume })
	}
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			note(list[i].VolumeMounts, list[i].VolumeDevices)
		}
	}
	for _, c := range pod.Spec.EphemeralContainers {
		note(c.VolumeMounts, c.VolumeDevices)
	}
	return mounted, asDevice
}
