package statefulset

import (
	"fmt"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// retentionPolicy reports whether claims are deleted when the set is deleted, and when it is scaled down.
func (r *setState) retentionPolicy() (whenDeleted, whenScaled bool) {
	policy := ptr.Deref(r.set.Spec.PersistentVolumeClaimRetentionPolicy,
		appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	const del = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	return policy.WhenDeleted == del, policy.WhenScaled == del
}

// applyRetention gives a Pod's claims the owner that the retention policy asks for. It returns an event for each claim
// that has another controller.
func (r *setState) applyRetention(v control.View, m *replica) (writes []control.Write, conflicts []control.Event) {
	for template := range r.claimTemplates {
		claim, found := watchedClaims.Get(v, r.set.Namespace, r.claimName(template, m.ordinal))
		if !found || claim.DeletionTimestamp != nil || r.hasStaleOwner(claim, m.ordinal, m.UID) {
			continue
		}
		var ours, others []metav1.OwnerReference
		for _, ref := range claim.OwnerReferences {
			if ref.UID == r.set.UID || ref.UID == m.UID {
				ours = append(ours, ref)
			} else {
				others = append(others, ref)
			}
		}
		wanted := r.claimOwner(m)
		if wanted != nil &&
			slices.ContainsFunc(others, func(ref metav1.OwnerReference) bool { return ptr.Deref(ref.Controller, false) }) {
			wanted = nil
			conflicts = append(conflicts, control.Warning("ConflictingController",
				fmt.Sprintf("PersistentVolumeClaim %s has another controller, so the retention policy is ignored for it", claim.Name)))
		}
		if !reflect.DeepEqual(ours, wanted) {
			writes = append(writes, r.setOwners(claim, append(others, wanted...)))
		}
	}
	return writes, conflicts
}

// claimOwner returns the owner that a Pod's claims should have. It is never both the Pod and the set, since a claim
// stays for as long as any of its owners does.
func (r *setState) claimOwner(m *replica) []metav1.OwnerReference {
	switch whenDeleted, whenScaled := r.retentionPolicy(); {
	case whenScaled && !r.wants(m.ordinal):
		return kinds.Pods.ControlledBy(m.Pod)
	case whenDeleted:
		return kinds.StatefulSets.ControlledBy(r.set)
	default:
		return nil
	}
}

// releaseRetained extends whenDeleted: Retain to the claims that have no Pod, which the set may still
// own from when the policy was Delete.
func (r *setState) releaseRetained(v control.View) (writes []control.Write) {
	if whenDeleted, _ := r.retentionPolicy(); whenDeleted {
		return nil
	}
	hasPod := map[int]bool{}
	for _, m := range r.replicas() {
		hasPod[m.ordinal] = true
	}
	for _, claim := range watchedClaims.OwnedBy(v, r.set.UID) {
		for template := range r.claimTemplates {
			if ordinal, numbered := ordinalIn(claim.Name, template.Name+"-"+r.set.Name); numbered && !hasPod[ordinal] &&
				claim.Namespace == r.set.Namespace {
				others := slices.DeleteFunc(slices.Clone(claim.OwnerReferences),
					func(ref metav1.OwnerReference) bool { return ref.UID == r.set.UID })
				writes = append(writes, r.setOwners(claim, others))
			}
		}
	}
	return writes
}

func (r *setState) setOwners(claim *corev1.PersistentVolumeClaim, owners []metav1.OwnerReference) control.Write {
	return kinds.PersistentVolumeClaims.Update(claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.OwnerReferences = owners
	}).
		OnFailure(control.Warning("FailedUpdate",
			fmt.Sprintf("update Claim %s in StatefulSet %s failed error: %s", claim.Name, r.set.Name, control.Cause)))
}
