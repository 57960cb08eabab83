package statefulset

import (
	"fmt"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// The controller deletes no claim. It carries out the retention policy by making the set or a surplus
// Pod the claim's owner, and leaves the rest to the garbage collector.

var watchedClaims = kinds.PersistentVolumeClaims.Only(func(old, cur *corev1.PersistentVolumeClaim) bool {
	return !old.DeletionTimestamp.Equal(cur.DeletionTimestamp) || !reflect.DeepEqual(old.OwnerReferences, cur.OwnerReferences)
})

// claimTemplates yields the first template of each name. Validation lets names repeat.
func (r *roster) claimTemplates(yield func(*corev1.PersistentVolumeClaim) bool) {
	templates := r.set.Spec.VolumeClaimTemplates
	for i := range templates {
		repeated := slices.ContainsFunc(templates[:i], func(other corev1.PersistentVolumeClaim) bool { return other.Name == templates[i].Name })
		if !repeated && !yield(&templates[i]) {
			return
		}
	}
}

func (r *roster) claimName(template *corev1.PersistentVolumeClaim, ordinal int) string {
	return template.Name + "-" + r.podName(ordinal)
}

// deletes returns the two halves of the retention policy.
func (r *roster) deletes() (whenDeleted, whenScaled bool) {
	policy := ptr.Deref(r.set.Spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	const del = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	return policy.WhenDeleted == del, policy.WhenScaled == del
}

// provideClaims creates the claims of an ordinal that has no Pod, and waits for all that are not fit for one.
func (r *roster) provideClaims(v control.View, ordinal int) (s step) {
	for template := range r.claimTemplates {
		claim, found := watchedClaims.Get(v, r.set.Namespace, r.claimName(template, ordinal))
		var state string
		switch {
		case !found:
			claim, state = r.newClaim(template, ordinal), "is missing"
			s.writes = append(s.writes, r.createClaim(claim, ordinal))
		case claim.DeletionTimestamp != nil:
			state = "is being deleted"
		case r.leftBehind(claim, ordinal, ""):
			state = "is due to be collected with its earlier owner"
		default:
			continue
		}
		s.join(step{
			waiting: []control.Ref{kinds.PersistentVolumeClaims.Ref(claim)},
			why:     fmt.Sprintf("Pod %s waits for its claim %s, which %s", r.podName(ordinal), claim.Name, state),
		})
	}
	return s
}

// restoreClaims helps a Pod whose claim went away before it could start.
func (r *roster) restoreClaims(v control.View, m *member) []control.Write {
	if m.Status.Phase != corev1.PodPending || m.terminating() || !r.wants(m.ordinal) {
		return nil
	}
	return r.provideClaims(v, m.ordinal).writes
}

func (r *roster) newClaim(template *corev1.PersistentVolumeClaim, ordinal int) *corev1.PersistentVolumeClaim {
	template = template.DeepCopy()
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       r.set.Namespace,
			Name:            r.claimName(template, ordinal),
			Labels:          labels.Merge(template.Labels, r.set.Spec.Selector.MatchLabels),
			Annotations:     template.Annotations,
			Finalizers:      template.Finalizers,
			OwnerReferences: template.OwnerReferences,
		},
		Spec: template.Spec,
	}
	if whenDeleted, _ := r.deletes(); whenDeleted && metav1.GetControllerOfNoCopy(claim) == nil {
		claim.OwnerReferences = append(claim.OwnerReferences, kinds.StatefulSets.ControlledBy(r.set)...)
	}
	return claim
}

func (r *roster) createClaim(claim *corev1.PersistentVolumeClaim, ordinal int) control.Write {
	pod, set := r.podName(ordinal), r.set.Name
	return kinds.PersistentVolumeClaims.Create(claim).
		Provided(control.Alive(kinds.StatefulSets.Ref(r.set))). // nothing would collect a retained claim of a deleted set
		OnSuccess(control.Normal("SuccessfulCreate", fmt.Sprintf("create Claim %s Pod %s in StatefulSet %s success", claim.Name, pod, set))).
		OnFailure(control.Warning("FailedCreate", fmt.Sprintf("create Claim %s for Pod %s in StatefulSet %s failed error: %s", claim.Name, pod, set, control.Cause)))
}

// leftBehind reports whether a claim belongs to an earlier set or Pod of the same name. A Pod that
// started on it would lose it to the garbage collector.
func (r *roster) leftBehind(claim *corev1.PersistentVolumeClaim, ordinal int, pod types.UID) bool {
	return slices.ContainsFunc(claim.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return refersTo(ref, kinds.Pods.Resource, r.podName(ordinal)) && ref.UID != pod ||
			refersTo(ref, kinds.StatefulSets.Resource, r.set.Name) && ref.UID != r.set.UID
	})
}

func refersTo(ref metav1.OwnerReference, resource control.Resource, name string) bool {
	return ref.Name == name && ref.Kind == resource.Kind && ref.APIVersion == resource.GroupVersion().String()
}

// applyRetention gives a Pod's claims the owner that the policy asks for, and tells of those that
// something else controls.
func (r *roster) applyRetention(v control.View, m *member) (writes []control.Write, conflicts []control.Event) {
	for template := range r.claimTemplates {
		claim, found := watchedClaims.Get(v, r.set.Namespace, r.claimName(template, m.ordinal))
		if !found || claim.DeletionTimestamp != nil || r.leftBehind(claim, m.ordinal, m.UID) {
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
		if wanted != nil && slices.ContainsFunc(others, func(ref metav1.OwnerReference) bool { return ptr.Deref(ref.Controller, false) }) {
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

// claimOwner never names both the Pod and the set: a claim stays for as long as any of its owners does.
func (r *roster) claimOwner(m *member) []metav1.OwnerReference {
	switch whenDeleted, whenScaled := r.deletes(); {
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
func (r *roster) releaseRetained(v control.View) (writes []control.Write) {
	if whenDeleted, _ := r.deletes(); whenDeleted {
		return nil
	}
	hasPod := map[int]bool{}
	for _, m := range r.members() {
		hasPod[m.ordinal] = true
	}
	for _, claim := range watchedClaims.OwnedBy(v, r.set.UID) {
		for template := range r.claimTemplates {
			if ordinal, numbered := ordinalIn(claim.Name, template.Name+"-"+r.set.Name); numbered && !hasPod[ordinal] && claim.Namespace == r.set.Namespace {
				others := slices.DeleteFunc(slices.Clone(claim.OwnerReferences), func(ref metav1.OwnerReference) bool { return ref.UID == r.set.UID })
				writes = append(writes, r.setOwners(claim, others))
			}
		}
	}
	return writes
}

func (r *roster) setOwners(claim *corev1.PersistentVolumeClaim, owners []metav1.OwnerReference) control.Write {
	return kinds.PersistentVolumeClaims.Update(claim, func(claim *corev1.PersistentVolumeClaim) { claim.OwnerReferences = owners }).
		OnFailure(control.Warning("FailedUpdate", fmt.Sprintf("update Claim %s in StatefulSet %s failed error: %s", claim.Name, r.set.Name, control.Cause)))
}
