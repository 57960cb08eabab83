package volumebinder

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Volumes keeps the phase of each PersistentVolume, and unbinds one whose claim was bound to another volume.
var Volumes = control.Controller[*corev1.PersistentVolume]{
	Identity: identity,
	For:      kinds.PersistentVolumes,
	Uses:     []control.Access{kinds.PersistentVolumes.Read(control.Update), kinds.PersistentVolumeClaims.Read()},
	Plan:     planVolume,
}

type volumePlan = control.Plan[*corev1.PersistentVolume]

func planVolume(v control.View, volume *corev1.PersistentVolume) (p volumePlan) {
	ref := volume.Spec.ClaimRef
	if ref == nil || ref.UID == "" {
		return ensurePhase(volume, corev1.VolumeAvailable, "no claim has it")
	}
	claimRef := control.Ref{
		Resource: kinds.PersistentVolumeClaims.Resource, Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID,
	}
	claim, found := kinds.PersistentVolumeClaims.Get(v, ref.Namespace, ref.Name)
	switch {
	case ref.Name == "" || ref.Namespace == "":
		return release(volume) // it names no claim that the server could be asked about
	case !found || claim.UID != ref.UID:
		return release(volume, control.Gone(claimRef))
	case claim.Spec.VolumeName == volume.Name, claim.Spec.VolumeName == "" && volumestate.ReservedFor(volume, claim):
		return ensurePhase(volume, corev1.VolumeBound, fmt.Sprintf("claim %s/%s has it", ref.Namespace, ref.Name))
	case claim.Spec.VolumeName == "":
		p = ensurePhase(volume, corev1.VolumeAvailable,
			fmt.Sprintf("Cannot bind PersistentVolume to requested PersistentVolumeClaim %q: %s", claim.Name,
				volumestate.Mismatch(volume, claim)))
		p.Warn("VolumeMismatch", p.Why)
		p.WaitFor(claimRef)
		return p
	case metav1.HasAnnotation(volume.ObjectMeta, volumehelper.AnnDynamicallyProvisioned) &&
		volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return release(volume) // it was made for a claim that found another meanwhile
	default:
		p.Why = "its claim is bound to another volume"
		p.Add(kinds.PersistentVolumes.Update(volume, unbind))
		return p
	}
}

func ensurePhase(volume *corev1.PersistentVolume, phase corev1.PersistentVolumePhase, why string) (p volumePlan) {
	p.Why = why
	if volume.Status.Phase != phase {
		p.Add(setPhase(volume, phase, ""))
	}
	return p
}

func setPhase(volume *corev1.PersistentVolume, phase corev1.PersistentVolumePhase, message string) control.Write {
	return kinds.PersistentVolumes.UpdateSubresource(volume, "status", func(volume *corev1.PersistentVolume) {
		volume.Status.Phase, volume.Status.Message = phase, message
	})
}

// unbind undoes the binder's part of a reservation, and leaves the part that a user wrote.
func unbind(volume *corev1.PersistentVolume) {
	if metav1.HasAnnotation(volume.ObjectMeta, volumehelper.AnnBoundByController) {
		volume.Spec.ClaimRef = nil
		delete(volume.Annotations, volumehelper.AnnBoundByController)
	} else {
		volume.Spec.ClaimRef.UID = ""
	}
}

// release hands a volume over to its reclaim policy. A provisioner deletes the data of a Released volume, so the checks
// must confirm with the API server that the claim is gone, and not merely missing from the cache.
func release(volume *corev1.PersistentVolume, checks ...control.Check) (p volumePlan) {
	p.Why = "its claim is gone, and its reclaim policy is " + string(volume.Spec.PersistentVolumeReclaimPolicy)
	failure, fails := reclaimFailure(volume)
	csiDriver := volumestate.MigratedTo(volume.Annotations[volumehelper.AnnDynamicallyProvisioned])
	switch {
	case volume.Status.Phase == corev1.VolumeFailed:
		p.Why = volume.Status.Message
	case volume.Status.Phase != corev1.VolumeReleased:
		p.Add(setPhase(volume, corev1.VolumeReleased, "").Provided(checks...))
	case fails:
		p.Add(setPhase(volume, corev1.VolumeFailed, failure.Message).OnSuccess(failure))
	case csiDriver != "" && volume.Annotations[volumehelper.AnnMigratedTo] != csiDriver: // which tells the driver to reclaim it
		p.Add(kinds.PersistentVolumes.Update(volume, func(volume *corev1.PersistentVolume) {
			volume.Annotations[volumehelper.AnnMigratedTo] = csiDriver
		}))
	}
	return p
}

// reclaimFailure returns the event for a reclaim policy that nothing will carry out.
func reclaimFailure(volume *corev1.PersistentVolume) (failure control.Event, fails bool) {
	switch volume.Spec.PersistentVolumeReclaimPolicy {
	case corev1.PersistentVolumeReclaimRecycle:
		return control.Warning("VolumeFailedRecycle", "No recycler plugin found for the volume!"), true
	case corev1.PersistentVolumeReclaimDelete:
		provisioner := volume.Annotations[volumehelper.AnnDynamicallyProvisioned]
		external := volume.Spec.CSI != nil || volumestate.MigratedTo(provisioner) != "" ||
			provisioner != "" && !strings.HasPrefix(provisioner, inTreePrefix)
		message := fmt.Sprintf("error getting deleter volume plugin for volume %q: no deletable volume plugin matched",
			volume.Name)
		return control.Warning("VolumeFailedDelete", message), !external
	}
	return control.Event{}, false
}
