// Package ephemeralvolume implements the controller that creates the PersistentVolumeClaims of a Pod's generic
// ephemeral volumes. The Pod owns them, so the garbage collector deletes them with it.
package ephemeralvolume

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller gives each ephemeral volume of an active Pod its claim.
var Controller = control.Controller[*corev1.Pod]{
	Identity: control.Identity{Name: "ephemeral-volume"},
	For:      kinds.Pods.Only(func(_, _ *corev1.Pod) bool { return false }), // a Pod's volumes never change
	Uses:     []control.Access{kinds.PersistentVolumeClaims.Read(control.Create)},
	When: func(pod *corev1.Pod) bool {
		return podstate.Active(pod) &&
			slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Ephemeral != nil })
	},
	Plan: plan,
}

func plan(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	for _, volume := range pod.Spec.Volumes {
		if volume.Ephemeral == nil {
			continue
		}
		name := ephemeral.VolumeClaimName(pod, &volume)
		claim, found := kinds.PersistentVolumeClaims.Get(v, pod.Namespace, name)
		if !found {
			p.Why = fmt.Sprintf("its claim %s does not exist yet", name)
			// The claim may be missing because the Pod is gone and the garbage collector has deleted it, while the
			// cache still shows the Pod. So the server is asked first.
			p.Add(kinds.PersistentVolumeClaims.Create(claimFor(pod, name, volume.Ephemeral.VolumeClaimTemplate)).
				Provided(control.Alive(kinds.Pods.Ref(pod))).
				OnFailure(control.Warning("FailedBinding",
					fmt.Sprintf("ephemeral volume %s: create PVC %s: %s", volume.Name, name, control.Cause))))
		} else if err := ephemeral.VolumeIsForPod(pod, claim); err != nil {
			p.Why = fmt.Sprintf("ephemeral volume %s: %v", volume.Name, err)
			p.Warn("FailedBinding", p.Why)
			p.WaitFor(kinds.PersistentVolumeClaims.Ref(claim))
		}
	}
	return p
}

func claimFor(pod *corev1.Pod, name string, template *corev1.PersistentVolumeClaimTemplate) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: kinds.Pods.ControlledBy(pod),
		},
		Spec: template.Spec,
	}
}
