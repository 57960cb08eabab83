package protection

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// ClaimRunners returns Claims, and the controller of a claim's Unused condition if the cluster has that feature.
func ClaimRunners(has features.Set) []control.Runner {
	if !has.Enabled(features.PersistentVolumeClaimUnusedSinceTime) {
		return []control.Runner{Claims}
	}
	return []control.Runner{Claims, unusedClaims}
}

var unusedClaims = control.Controller[*corev1.PersistentVolumeClaim]{
	Identity: Claims.Identity,
	For:      kinds.PersistentVolumeClaims,
	Uses:     []control.Access{kinds.Pods.Read()},
	When:     func(claim *corev1.PersistentVolumeClaim) bool { return claim.DeletionTimestamp == nil },
	Plan:     planUnused,
}

// unfinishedPodsByClaim also has the Pods that have no node yet.
var unfinishedPodsByClaim = kinds.Pods.Only(func(_, _ *corev1.Pod) bool {
	return false // a Pod's volumes never change
}).Index(func(pod *corev1.Pod) (claims []string) {
	for i := range pod.Spec.Volumes {
		if name := volumestate.ClaimName(pod, &pod.Spec.Volumes[i]); name != "" && !podstate.Finished(pod) {
			claims = append(claims, pod.Namespace+"/"+name)
		}
	}
	return claims
})

func planUnused(v control.View, claim *corev1.PersistentVolumeClaim) (p control.Plan[*corev1.PersistentVolumeClaim]) {
	wanted := corev1.PersistentVolumeClaimCondition{
		Type: corev1.PersistentVolumeClaimUnused, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(v.Now()),
		Reason: "NoPodsUsingPVC", Message: "No pods are currently referencing this PVC",
	}
	if len(unfinishedPodsByClaim.Get(v, claim.Namespace+"/"+claim.Name)) > 0 {
		wanted.Status, wanted.Reason, wanted.Message = corev1.ConditionFalse, "PodUsingPVC", "A pod is currently referencing this PVC"
	}
	isUnused := func(c corev1.PersistentVolumeClaimCondition) bool { return c.Type == wanted.Type }
	if i := slices.IndexFunc(claim.Status.Conditions, isUnused); i >= 0 && claim.Status.Conditions[i].Status == wanted.Status {
		return p
	}
	p.Why = wanted.Message
	p.Add(kinds.PersistentVolumeClaims.UpdateSubresource(claim, "status", func(claim *corev1.PersistentVolumeClaim) {
		claim.Status.Conditions = append(slices.DeleteFunc(claim.Status.Conditions, isUnused), wanted)
	}))
	return p
}
