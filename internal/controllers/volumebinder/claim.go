// Package volumebinder implements the PersistentVolume controller. It binds PersistentVolumeClaims to
// PersistentVolumes, and keeps the phases of both.
//
// A binding takes four writes, each made once the cache shows the one before: the volume's claimRef is set, the volume
// becomes Bound and is thereby protected from deletion, the claim's volumeName is set, and the claim becomes Bound.
package volumebinder

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

var identity = control.Identity{Name: "persistentvolume-binder", Component: "persistentvolume-controller"}

// Claims finds each claim a volume, or asks a provisioner for one.
var Claims = control.Controller[*corev1.PersistentVolumeClaim]{
	Identity: identity,
	For:      kinds.PersistentVolumeClaims,
	Uses: []control.Access{
		kinds.PersistentVolumeClaims.Read(control.Update),
		kinds.PersistentVolumes.Read(control.Update),
		kinds.StorageClasses.Read(),
		kinds.Pods.Read(),
	},
	Plan: planClaim,
}

type claimPlan = control.Plan[*corev1.PersistentVolumeClaim]

// preResizeCapacity is on a volume that has grown while its file system has not.
const preResizeCapacity = "volume.alpha.kubernetes.io/pre-resize-capacity"

var volumesByClaim = kinds.PersistentVolumes.Index(func(volume *corev1.PersistentVolume) []string {
	if ref := volume.Spec.ClaimRef; ref != nil {
		return []string{ref.Namespace + "/" + ref.Name}
	}
	return nil
})

var freeVolumesByClass = kinds.PersistentVolumes.Index(func(volume *corev1.PersistentVolume) []string {
	if volumestate.Free(volume) {
		return []string{volumehelper.GetPersistentVolumeClass(volume)}
	}
	return nil
})

func planClaim(v control.View, claim *corev1.PersistentVolumeClaim) claimPlan {
	switch {
	case metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnBindCompleted):
		return syncBound(v, claim)
	case claim.DeletionTimestamp != nil:
		return claimPlan{Why: "it is being deleted"}
	case claim.Spec.VolumeName != "":
		return bindNamed(v, claim)
	default:
		return bindBest(v, claim)
	}
}

// bindBest binds a claim that has no volumeName to a volume that is reserved for it, or else to the best free one.
func bindBest(v control.View, claim *corev1.PersistentVolumeClaim) claimPlan {
	for _, volume := range volumesByClaim.Get(v, claim.Namespace+"/"+claim.Name) {
		if volumestate.ReservedFor(volume, claim) {
			return bind(claim, volume)
		}
	}
	className := volumehelper.GetPersistentVolumeClaimClass(claim)
	class, _ := kinds.StorageClasses.Get(v, "", className)
	if !volumestate.WaitsForConsumer(class) {
		suits := volumestate.Suits(claim)
		free := slices.DeleteFunc(freeVolumesByClass.Get(v, className),
			func(volume *corev1.PersistentVolume) bool { return !suits(volume) })
		if len(free) > 0 {
			return bind(claim, slices.MinFunc(free, volumestate.ByFit(claim)))
		}
	}
	return awaitVolume(v, claim, class)
}

// bindNamed binds a claim whose volumeName a user has set.
func bindNamed(v control.View, claim *corev1.PersistentVolumeClaim) (p claimPlan) {
	name := claim.Spec.VolumeName
	volume, found := kinds.PersistentVolumes.Get(v, "", name)
	switch {
	case !found:
		p.Why = fmt.Sprintf("its volume %q does not exist", name)
	case volumehelper.IsVolumeBoundToClaim(volume, claim):
		return bind(claim, volume)
	case volume.Spec.ClaimRef != nil:
		p.Why = fmt.Sprintf("volume %q already bound to a different claim.", name)
		p.Warn("FailedBinding", p.Why)
	default:
		mismatch := volumestate.Mismatch(volume, claim)
		if volumehelper.GetPersistentVolumeClass(volume) != volumehelper.GetPersistentVolumeClaimClass(claim) {
			mismatch = "storageClassName does not match"
		}
		if mismatch == "" {
			return bind(claim, volume)
		}
		p.Why = fmt.Sprintf("Cannot bind to requested volume %q: %s", name, mismatch)
		p.Warn("VolumeMismatch", p.Why)
	}
	p.WaitFor(volumeRef(name))
	return p
}

// syncBound checks the volume of a claim that has been bound before, and marks the claim Lost if the binding is broken.
func syncBound(v control.View, claim *corev1.PersistentVolumeClaim) claimPlan {
	name := claim.Spec.VolumeName
	volume, found := kinds.PersistentVolumes.Get(v, "", name)
	switch {
	case name == "":
		return markLost(claim, control.Warning("ClaimLost",
			"Bound claim has lost reference to PersistentVolume. Data on the volume is lost!"))
	case !found:
		return markLost(claim, control.Warning("ClaimLost",
			"Bound claim has lost its PersistentVolume. Data on the volume is lost!"), control.Gone(volumeRef(name)))
	case volume.Spec.ClaimRef == nil || volumehelper.IsVolumeBoundToClaim(volume, claim):
		return bind(claim, volume)
	default:
		return markLost(claim,
			control.Warning("ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly"))
	}
}

func markLost(claim *corev1.PersistentVolumeClaim, reason control.Event, checks ...control.Check) (p claimPlan) {
	p.Why = reason.Message
	if claim.Status.Phase != corev1.ClaimLost {
		p.Add(kinds.PersistentVolumeClaims.UpdateSubresource(claim, "status", func(claim *corev1.PersistentVolumeClaim) {
			status := &claim.Status
			status.Phase = corev1.ClaimLost
			status.AccessModes, status.Capacity, status.CurrentVolumeAttributesClassName = nil, nil, nil
		}).Provided(checks...).OnSuccess(reason))
	}
	return p
}

// bind makes the next write of a binding.
func bind(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) (p claimPlan) {
	p.Why = fmt.Sprintf("it is being bound to volume %q", volume.Name)
	switch ref := volume.Spec.ClaimRef; {
	case ref == nil || ref.UID != claim.UID:
		// The cache may show a claim that is already deleted. A volume bound to it would be released, and perhaps
		// deleted.
		p.Add(kinds.PersistentVolumes.Update(volume, func(volume *corev1.PersistentVolume) {
			volumestate.Reserve(volume, claim)
		}).
			Provided(control.Exists(kinds.PersistentVolumeClaims.Ref(claim))))
	case volume.Status.Phase != corev1.VolumeBound:
		p.WaitFor(kinds.PersistentVolumes.Ref(volume))
	case !volumestate.Bound(claim):
		p.Add(kinds.PersistentVolumeClaims.Update(claim, func(claim *corev1.PersistentVolumeClaim) {
			if claim.Spec.VolumeName == "" {
				claim.Spec.VolumeName = volume.Name
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnBoundByController, "yes")
			}
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnBindCompleted, "yes")
		}))
	default:
		p.Why = fmt.Sprintf("it is bound to volume %q", volume.Name)
		p.Status = &corev1.PersistentVolumeClaim{Status: boundStatus(claim.Status, volume)}
	}
	return p
}

// boundStatus sets size and attributes only at first. Later changes are for the resizer to report.
func boundStatus(
	status corev1.PersistentVolumeClaimStatus, volume *corev1.PersistentVolume,
) corev1.PersistentVolumeClaimStatus {
	if status.Phase != corev1.ClaimBound {
		status.Capacity, status.CurrentVolumeAttributesClassName = volume.Spec.Capacity, volume.Spec.VolumeAttributesClassName
		if usable, err := quantity.Parse(volume.Annotations[preResizeCapacity]); err == nil && usable.Sign() > 0 {
			status.Capacity = corev1.ResourceList{corev1.ResourceStorage: usable}
		}
	}
	status.Phase, status.AccessModes = corev1.ClaimBound, volume.Spec.AccessModes
	return status
}

func volumeRef(name string) control.Ref {
	return control.Ref{Resource: kinds.PersistentVolumes.Resource, Name: name}
}
