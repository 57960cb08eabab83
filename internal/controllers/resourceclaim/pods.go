// Package resourceclaim implements the controller that makes a Pod's ResourceClaims from their templates, and frees
// their devices once no Pod can use them any more. The scheduler allocates them in between.
package resourceclaim

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	component      = "resource-claim-controller"
	failedCreation = "FailedResourceClaimCreation"
)

// Pods gives each active Pod the claims of its templates, and names them in its status. It also reserves the claims of a
// Pod that has bypassed the scheduler, if they are allocated.
var Pods = control.Controller[*corev1.Pod]{
	Identity: control.Identity{Name: component, Component: component},
	For: kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
		return old.Spec.NodeName != cur.Spec.NodeName ||
			!claimhelper.PodStatusEqual(old.Status.ResourceClaimStatuses, cur.Status.ResourceClaimStatuses)
	}),
	Uses: []control.Access{
		kinds.ResourceClaims.Read(control.Create), kinds.ResourceClaimTemplates.Read(),
		kinds.ResourceClaims.Subresource("status", control.Update),
		kinds.ResourceClaims.Subresource(resourcev1.SubresourceBinding, control.Update),
	},
	When: func(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 && podstate.Active(pod) },
	Plan: planPod,
}

func planPod(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	var unnamed []corev1.PodResourceClaimStatus
	reserved := map[string]bool{} // two entries can name one claim
	for _, entry := range pod.Spec.ResourceClaims {
		name, generated, err := claimhelper.Name(pod, &entry)
		if err == nil && name == nil {
			continue // the status says that this entry needs no claim
		}
		var claim *resourcev1.ResourceClaim
		if name != nil {
			claim, _ = kinds.ResourceClaims.Get(v, pod.Namespace, *name)
		}
		switch {
		case claim != nil && (!generated || metav1.IsControlledBy(claim, pod)):
			if needsReservation(claim, pod) && !reserved[claim.Name] {
				reserved[claim.Name] = true
				p.Add(kinds.ResourceClaims.UpdateSubresource(claim, "status", func(claim *resourcev1.ResourceClaim) {
					claim.Status.ReservedFor = append(claim.Status.ReservedFor, devicestate.Consumer(pod))
				}))
				p.Why = fmt.Sprintf("its claim %s is not reserved for it yet", claim.Name)
			}
		case entry.ResourceClaimTemplateName == nil || claim != nil && claimhelper.IsForPod(pod, claim, true) == nil:
			// The claim is the user's to make, or it belongs to the Pod's group.
		default:
			if made := generatedFor(v, pod, entry.Name); made != nil {
				unnamed = append(unnamed, corev1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &made.Name})
			} else if claim == nil && name != nil {
				// The status may be ahead of the cache of claims, if another process has made the claim.
				generate(v, &p, pod, entry,
					control.Gone(control.Ref{Resource: kinds.ResourceClaims.Resource, Namespace: pod.Namespace, Name: *name}))
			} else {
				generate(v, &p, pod, entry)
			}
		}
	}
	if len(unnamed) > 0 {
		p.Add(kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) { nameClaims(pod, unnamed) }))
		p.Why = "its status does not name its claims yet"
	}
	return p
}

func needsReservation(claim *resourcev1.ResourceClaim, pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && claim.Status.Allocation != nil && claim.DeletionTimestamp == nil &&
		!claimhelper.IsReservedForPod(pod, claim, true) && !devicestate.IsFull(claim)
}

// generatedFor returns the claim that was made for an entry of spec.resourceClaims, or nil.
func generatedFor(v control.View, pod *corev1.Pod, entry string) *resourcev1.ResourceClaim {
	for _, claim := range kinds.ResourceClaims.OwnedBy(v, pod.UID) {
		if claim.Namespace == pod.Namespace && metav1.IsControlledBy(claim, pod) &&
			claim.Annotations[resourcev1.PodResourceClaimAnnotation] == entry {
			return claim
		}
	}
	return nil
}

func generate(
	v control.View, p *control.Plan[*corev1.Pod], pod *corev1.Pod, entry corev1.PodResourceClaim, checks ...control.Check,
) {
	name := *entry.ResourceClaimTemplateName
	template, found := kinds.ResourceClaimTemplates.Get(v, pod.Namespace, name)
	if !found {
		p.Why = fmt.Sprintf("PodResourceClaim %s: resource claim template %q not found", entry.Name, name)
		p.Warn(failedCreation, p.Why)
		p.WaitFor(control.Ref{Resource: kinds.ResourceClaimTemplates.Resource, Namespace: pod.Namespace, Name: name})
		return
	}
	claim := &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, GenerateName: pod.Name + "-" + entry.Name + "-",
			Labels: template.Spec.Labels, Annotations: maps.Clone(template.Spec.Annotations),
			OwnerReferences: kinds.Pods.ControlledBy(pod),
		},
		Spec: template.Spec.Spec,
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, resourcev1.PodResourceClaimAnnotation, entry.Name)
	// The claim may be missing because it was deleted with its Pod, which the cache still shows as active.
	p.Add(kinds.ResourceClaims.Create(claim).Provided(append(checks, kinds.Pods.Unchanged(pod))...).
		OnFailure(control.Warning(failedCreation,
			fmt.Sprintf("PodResourceClaim %s: create ResourceClaim: %s", entry.Name, control.Cause))))
	p.Why = fmt.Sprintf("its claim for %s does not exist yet", entry.Name)
}

func nameClaims(pod *corev1.Pod, named []corev1.PodResourceClaimStatus) {
	others := slices.DeleteFunc(pod.Status.ResourceClaimStatuses, func(old corev1.PodResourceClaimStatus) bool {
		return slices.ContainsFunc(named, func(s corev1.PodResourceClaimStatus) bool { return s.Name == old.Name })
	})
	pod.Status.ResourceClaimStatuses = slices.Concat(others, named)
}
