package volumebinder

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// awaitVolume plans for a claim that no existing volume satisfies. The class is nil if the claim has none, or if it
// does not exist.
func awaitVolume(v control.View, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (p claimPlan) {
	switch className := volumehelper.GetPersistentVolumeClaimClass(claim); {
	case className == "":
		return awaitClass(v, claim)
	case class == nil:
		p.Why = fmt.Sprintf("storageclass.storage.k8s.io %q not found", className)
		p.Warn("ProvisioningFailed", p.Why)
		p.WaitFor(control.Ref{Resource: kinds.StorageClasses.Resource, Name: className})
		return p
	case volumestate.WaitsForConsumer(class) && !volumehelper.IsDelayBindingProvisioning(claim):
		return awaitConsumer(v, claim)
	default:
		return awaitProvisioner(claim, class)
	}
}

// awaitClass gives the default class to a claim that was made while there was none.
func awaitClass(v control.View, claim *corev1.PersistentVolumeClaim) (p claimPlan) {
	if !volumehelper.PersistentVolumeClaimHasClass(claim) {
		if class := volumestate.DefaultClass(kinds.StorageClasses.List(v, "", labels.Everything())); class != nil {
			p.Why = fmt.Sprintf("it gets the default class %q", class.Name)
			p.Add(kinds.PersistentVolumeClaims.Update(claim, func(claim *corev1.PersistentVolumeClaim) {
				claim.Spec.StorageClassName = &class.Name
			}))
			return p
		}
	}
	p.Why = "no persistent volumes available for this claim and no storage class is set"
	p.Note("FailedBinding", p.Why)
	return p
}

var unscheduledPodsByClaim = kinds.Pods.Only(func(_, _ *corev1.Pod) bool {
	return false // a Pod's volumes never change
}).Index(func(pod *corev1.Pod) (claims []string) {
	if pod.Spec.NodeName != "" || podstate.Finished(pod) {
		return nil
	}
	for i := range pod.Spec.Volumes {
		if name := volumestate.ClaimName(pod, &pod.Spec.Volumes[i]); name != "" {
			claims = append(claims, pod.Namespace+"/"+name)
		}
	}
	return claims
})

// maxPodsInEvent bounds the length of an event.
const maxPodsInEvent = 10

func awaitConsumer(v control.View, claim *corev1.PersistentVolumeClaim) (p claimPlan) {
	var names []string
	for _, pod := range unscheduledPodsByClaim.Get(v, claim.Namespace+"/"+claim.Name) {
		if len(names) == maxPodsInEvent {
			break
		}
		names = append(names, pod.Name)
		p.WaitFor(kinds.Pods.Ref(pod))
	}
	reason := "WaitForPodScheduled"
	switch len(names) {
	case 0:
		reason, p.Why = "WaitForFirstConsumer", "waiting for first consumer to be created before binding"
	case 1:
		p.Why = fmt.Sprintf("waiting for pod %s to be scheduled", names[0])
	default:
		p.Why = fmt.Sprintf("waiting for pods %s to be scheduled", strings.Join(names, ","))
	}
	p.Note(reason, p.Why)
	return p
}

// inTreePrefix begins the names of the provisioners that were once part of Kubernetes itself.
const inTreePrefix = "kubernetes.io/"

// awaitProvisioner sets the annotations by which a provisioner knows that no existing volume will do.
func awaitProvisioner(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (p claimPlan) {
	provisioner := cmp.Or(volumestate.MigratedTo(class.Provisioner), class.Provisioner)
	if strings.HasPrefix(provisioner, inTreePrefix) {
		p.Why = "no volume plugin matched name: " + provisioner
		p.Warn("ProvisioningFailed", p.Why)
		return p
	}
	if claim.Annotations[volumehelper.AnnStorageProvisioner] != provisioner {
		p.Add(kinds.PersistentVolumeClaims.Update(claim, func(claim *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnStorageProvisioner, provisioner)
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnBetaStorageProvisioner, provisioner)
		}))
	}
	p.Why = fmt.Sprintf("the provisioner %s has not made its volume yet", provisioner)
	p.Note("ExternalProvisioning", fmt.Sprintf("Waiting for a volume to be created either by the external provisioner '%s' "+
		"or manually by the system administrator. "+
		"If volume creation is delayed, please verify that the provisioner is running and correctly registered.",
		provisioner))
	return p
}
