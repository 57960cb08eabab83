package explain

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/volumebinder"
)

// claim examines a PersistentVolumeClaim.
func (a *analysis) claim(f *Finding, claim *corev1.PersistentVolumeClaim) {
	switch claim.Status.Phase {
	case corev1.ClaimBound:
		f.setSummary("it is bound to the volume %s", claim.Spec.VolumeName)
		if !a.expansion(f, claim) {
			a.modification(f, claim)
		}
		return
	case corev1.ClaimLost:
		f.setSummary("it has lost its volume %s", claim.Spec.VolumeName)
		f.setCause(UnboundClaim, lastWritten(claim, true), "Bring back a volume of that name, or create the claim anew.")
		return
	}
	if a.awaitsConsumer(claim) {
		f.setSummary("it gets its volume once a Pod that uses it has a node")
		return
	}
	planned, informed := a.evaluate(evaluation{
		controller: volumebinder.Claims,
		resource:   kinds.PersistentVolumeClaims.Resource,
		subject:    claim,
	})
	f.setSummary("Pending: %s", planned.Why)
	if !informed {
		f.setSummary("Pending")
	}
	patience := shortGrace
	if failure := a.latestWarning(claim, "ProvisioningFailed", "FailedBinding", "VolumeMismatch"); failure != nil {
		f.setSummary("Pending: %s", failure.Message)
	} else if metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnStorageProvisioner) {
		patience = longGrace
	}
	a.setCauseAfter(f, UnboundClaim, lastWritten(claim, false), patience,
		"Give the claim a StorageClass whose provisioner is running, or create a volume that suits it.")
}

func (a *analysis) awaitsConsumer(claim *corev1.PersistentVolumeClaim) bool {
	if claim.Spec.VolumeName != "" || metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnSelectedNode) {
		return false
	}
	class, known := get(a, kinds.StorageClasses, "", volumehelper.GetPersistentVolumeClaimClass(claim))
	if known != unknown {
		return volumestate.WaitsForConsumer(class)
	}
	return a.latestEvent(claim, corev1.EventTypeNormal, func(e *corev1.Event) bool {
		return e.Reason == "WaitForFirstConsumer" || e.Reason == "WaitForPodScheduled"
	}) != nil
}
