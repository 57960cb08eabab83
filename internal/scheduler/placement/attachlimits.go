package placement

import (
	"cmp"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	volumehelper "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// An attachment is a volume as its CSI driver knows it. In-tree volumes count as those of the driver that replaces their
// plugin. The zero value is a volume that no driver attaches.
type attachment struct{ driver, handle string }

func attachmentOf(volume *corev1.PersistentVolume) attachment {
	if translator := csitranslation.New(); volume.Spec.CSI == nil && translator.IsPVMigratable(volume) {
		volume, _ = translator.TranslateInTreePVToCSI(logr.Discard(), volume) // a malformed one is never attached
	}
	if volume == nil || volume.Spec.CSI == nil {
		return attachment{}
	}
	return attachment{volume.Spec.CSI.Driver, volume.Spec.CSI.VolumeHandle}
}

// inlineAttachments leaves out the volumes with the source csi, which are mounted without being attached.
func inlineAttachments(pod *corev1.Pod) (attachments []attachment) {
	translator := csitranslation.New()
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.Projected == nil && translator.IsInlineMigratable(v) { // nearly each Pod has a projection
			if volume, err := translator.TranslateInTreeInlineVolumeToCSI(logr.Discard(), v, pod.Namespace); err == nil {
				attachments = append(attachments, attachmentOf(volume))
			}
		}
	}
	return attachments
}

// attachmentFor returns the volume behind a claim. For one that is yet to be made, the claim's name stands in.
func (s *Storage) attachmentFor(name types.NamespacedName) attachment {
	claim := s.claims[name]
	if claim == nil {
		return attachment{}
	}
	if v := s.volumes[claim.Spec.VolumeName]; v != nil {
		return v.attachment
	}
	class := s.classes[volumehelper.GetPersistentVolumeClaimClass(claim)]
	if class == nil {
		return attachment{}
	}
	return attachment{cmp.Or(volumestate.MigratedTo(class.Provisioner), class.Provisioner), "claim " + name.String()}
}

// SetAttachLimits records the CSI drivers of a node, and how many volumes each can attach to it.
func (s *Storage) SetAttachLimits(nodeName string, drivers []storagev1.CSINodeDriver) {
	delete(s.attachable, nodeName)
	for _, driver := range drivers {
		if s.attachable[nodeName] == nil {
			s.attachable[nodeName] = map[string]*int32{}
		}
		s.attachable[nodeName][driver.Name] = nil
		if driver.Allocatable != nil {
			s.attachable[nodeName][driver.Name] = driver.Allocatable.Count
		}
	}
}

// SetAttachment records a VolumeAttachment, which takes up its place on the node even after its last Pod has gone.
func (s *Storage) SetAttachment(object *storagev1.VolumeAttachment) {
	node, volume := object.Spec.NodeName, object.Spec.Source.PersistentVolumeName
	if volume == nil {
		return
	}
	if s.attached[node] == nil {
		s.attached[node] = map[string]string{}
	}
	s.attached[node][object.Name] = *volume
}

// RemoveAttachment undoes SetAttachment.
func (s *Storage) RemoveAttachment(object *storagev1.VolumeAttachment) {
	node := object.Spec.NodeName
	delete(s.attached[node], object.Name)
	if len(s.attached[node]) == 0 {
		delete(s.attached, node)
	}
}

// attachLimits refuses a node that the Pod would bring more volumes of some driver than it takes, or that lacks a driver
// which asks for that.
func (s *search) attachLimits(n *node) filterResult {
	limited := false
	for a := range s.volumes.attachments {
		limit, installed := s.attachable[n.name][a.driver]
		if !installed && s.requiredDrivers.Has(a.driver) {
			return reject(a.driver+" CSI driver is not installed on the node", 0)
		}
		limited = limited || limit != nil
	}
	if !limited {
		return filterResult{}
	}
	present := sets.KeySet(n.attachments)
	for claim := range n.claims {
		present.Insert(s.attachmentFor(claim))
	}
	for _, name := range s.attached[n.name] {
		// The volumes of a Pod that preemption takes away are going to be detached.
		if v := s.Storage.volumes[name]; v != nil && !n.hasPodWith(v) {
			present.Insert(v.attachment)
		}
	}
	byDriver := counter[string]{}
	for a := range present.Union(s.volumes.attachments) {
		byDriver[a.driver]++
	}
	for a := range s.volumes.attachments.Difference(present) {
		if limit := s.attachable[n.name][a.driver]; limit != nil && byDriver[a.driver] > int(*limit) {
			return reject("node(s) exceed max volume count", preemptionMayHelp)
		}
	}
	return filterResult{}
}

// hasPodWith reports whether a Pod that is placed on the node uses a volume, whatever a search simulates.
func (n *node) hasPodWith(v *volume) bool {
	ref := v.Spec.ClaimRef
	if ref == nil {
		return false
	}
	claim := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
	if n.claims[claim] > 0 {
		return true
	}
	for _, pod := range n.pods {
		if slices.Contains(pod.Claims, claim) {
			return true
		}
	}
	return false
}
