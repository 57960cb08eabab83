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
func (q *inquiry) claim(f *Finding, claim *corev1.PersistentVolumeClaim) {
	switch claim.Status.Phase {
	case corev1.ClaimBound:
		f.say("it is bound to the volume %s", claim.Spec.VolumeName)
		return
	case corev1.ClaimLost:
		f.say("it has lost its volume %s", claim.Spec.VolumeName)
		f.blame(UnboundClaim, lastWritten(claim, true), "Bring back a volume of that name, or create the claim anew.")
		return
	}
	if q.awaitsConsumer(claim) {
		f.say("it gets its volume once a Pod that uses it has a node")
		return
	}
	opinion, informed := q.consult(consultation{
		controller: volumebinder.Claims,
		resource:   kinds.PersistentVolumeClaims.Resource,
		subject:    claim,
	})
	f.say("Pending: %s", opinion.Why)
	if !informed {
		f.say("Pending")
	}
	patience := prompt
	if failure := q.latestWarning(claim, "ProvisioningFailed", "FailedBinding", "VolumeMismatch"); failure != nil {
		f.say("Pending: %s", failure.Message)
	} else if metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnStorageProvisioner) {
		patience = leisurely
	}
	q.suspect(f, UnboundClaim, lastWritten(claim, false), patience,
		"Give the claim a StorageClass whose provisioner is running, or create a volume that suits it.")
}

func (q *inquiry) awaitsConsumer(claim *corev1.PersistentVolumeClaim) bool {
	if claim.Spec.VolumeName != "" || metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnSelectedNode) {
		return false
	}
	class, known := get(q, kinds.StorageClasses, "", volumehelper.GetPersistentVolumeClaimClass(claim))
	if known != unknown {
		return volumestate.WaitsForConsumer(class)
	}
	return q.latestEvent(claim, corev1.EventTypeNormal, func(e *corev1.Event) bool {
		return e.Reason == "WaitForFirstConsumer" || e.Reason == "WaitForPodScheduled"
	}) != nil
}
