package storage

import (
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/core"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const maxErrorLength = 1024

var attachments = &registry.Kind[*storagev1.VolumeAttachment]{
	Resource:            "volumeattachments",
	ClusterScoped:       true,
	UpdateNeedsVersion:  true,
	DeleteReturnsObject: true,
	Drop: func(at check.Field, a *storagev1.VolumeAttachment) {
		check.IfSet(at.Child("status", "attachError"), a.Status.AttachError, dropErrorCode)
		check.IfSet(at.Child("status", "detachError"), a.Status.DetachError, dropErrorCode)
	},
	Validate: check.Rules(validateAttachment),
	ValidateCreate: check.Rules(func(at check.Field, a *storagev1.VolumeAttachment) {
		podspec.ValidateCSIDriverName(at.Child("spec", "attacher"), a.Spec.Attacher)
		if name := a.Spec.Source.PersistentVolumeName; name != nil {
			at.Child("spec", "source", "persistentVolumeName").Is(*name, check.DNSSubdomain)
		}
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, a, old *storagev1.VolumeAttachment) {
		check.Immutable(at.Child("spec"), a.Spec, old.Spec)
	}),
	Columns: []registry.Column[*storagev1.VolumeAttachment]{
		registry.Text("Attacher", "The driver that attaches the volume.",
			func(a *storagev1.VolumeAttachment) string { return a.Spec.Attacher }),
		registry.Text("PV", "The volume.", func(a *storagev1.VolumeAttachment) string {
			return ptr.Deref(a.Spec.Source.PersistentVolumeName, "")
		}),
		registry.Text("Node", "The node to attach it to.", func(a *storagev1.VolumeAttachment) string { return a.Spec.NodeName }),
		registry.Flag("Attached", "Whether it is attached.",
			func(a *storagev1.VolumeAttachment) bool { return a.Status.Attached }),
		registry.Age[*storagev1.VolumeAttachment](),
	},
	Status: &registry.Status[*storagev1.VolumeAttachment]{
		Prepare: func(a, old *storagev1.VolumeAttachment) { metav1.ResetObjectMetaForStatus(a, old) },
		Ignores: []string{"metadata"},
		Validate: check.UpdateRules(func(at check.Field, a, _ *storagev1.VolumeAttachment) {
			at = at.Child("status")
			at.Child("attachmentMetadata").MaxBytes(sizeOf(a.Status.AttachmentMetadata), maxMapBytes)
			check.IfSet(at.Child("attachError"), a.Status.AttachError, validateVolumeError)
			check.IfSet(at.Child("detachError"), a.Status.DetachError, validateVolumeError)
		}),
	},
}

func validateAttachment(at check.Field, a *storagev1.VolumeAttachment) {
	at = at.Child("spec")
	at.Child("attacher").Need(a.Spec.Attacher)
	at.Child("nodeName").Is(a.Spec.NodeName, check.DNSSubdomain)
	at = at.Child("source")
	switch name, inline := a.Spec.Source.PersistentVolumeName, a.Spec.Source.InlineVolumeSpec; {
	case name == nil && inline == nil:
		at.Required("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	case name != nil && inline != nil:
		at.Forbidden("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	case name != nil:
		at.Child("persistentVolumeName").Need(*name)
	default:
		core.ValidateInlineVolume(at.Child("inlineVolumeSpec"), inline)
	}
}

func validateVolumeError(at check.Field, e *storagev1.VolumeError) {
	at.Child("message").MaxBytes(len(e.Message), maxErrorLength)
	check.MinIfSet(at.Child("errorCode"), e.ErrorCode, 0)
}

func dropErrorCode(at check.Field, e *storagev1.VolumeError) {
	check.Drop(at.Child("errorCode"), features.MutableCSINodeAllocatableCount, &e.ErrorCode)
}
