package statefulset

import (
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// The controller deletes no PersistentVolumeClaim itself. It carries out the retention policy by making the StatefulSet
// or a condemned Pod the claim's owner, and leaves the rest to the garbage collector.

var watchedClaims = kinds.PersistentVolumeClaims.Only(func(old, cur *corev1.PersistentVolumeClaim) bool {
	return !old.DeletionTimestamp.Equal(cur.DeletionTimestamp) || !reflect.DeepEqual(old.OwnerReferences, cur.OwnerReferences)
})

// claimTemplates yields the first template of each name. Validation lets names repeat.
func (r *setState) claimTemplates(yield func(*corev1.PersistentVolumeClaim) bool) {
	templates := r.set.Spec.VolumeClaimTemplates
	for i := range templates {
		repeated := slices.ContainsFunc(templates[:i], func(other corev1.PersistentVolumeClaim) bool {
			return other.Name == templates[i].Name
		})
		if !repeated && !yield(&templates[i]) {
			return
		}
	}
}

func (r *setState) claimName(template *corev1.PersistentVolumeClaim, ordinal int) string {
	return template.Name + "-" + r.podName(ordinal)
}

// ensureClaims creates the missing claims of an ordinal, and waits for any that a new Pod must not use yet.
func (r *setState) ensureClaims(v control.View, ordinal int) (s step) {
	for template := range r.claimTemplates {
		claim, found := watchedClaims.Get(v, r.set.Namespace, r.claimName(template, ordinal))
		var state string
		switch {
		case !found:
			claim, state = r.newClaim(template, ordinal), "is missing"
			s.writes = append(s.writes, r.createClaim(claim, ordinal))
		case claim.DeletionTimestamp != nil:
			state = "is being deleted"
		case r.hasStaleOwner(claim, ordinal, ""):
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

// restoreClaims creates the claims of a Pending Pod again, if they were deleted before it could start.
func (r *setState) restoreClaims(v control.View, m *replica) []control.Write {
	if m.Status.Phase != corev1.PodPending || m.terminating() || !r.wants(m.ordinal) {
		return nil
	}
	return r.ensureClaims(v, m.ordinal).writes
}

func (r *setState) newClaim(template *corev1.PersistentVolumeClaim, ordinal int) *corev1.PersistentVolumeClaim {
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
	if whenDeleted, _ := r.retentionPolicy(); whenDeleted && metav1.GetControllerOfNoCopy(claim) == nil {
		claim.OwnerReferences = append(claim.OwnerReferences, kinds.StatefulSets.ControlledBy(r.set)...)
	}
	return claim
}

func (r *setState) createClaim(claim *corev1.PersistentVolumeClaim, ordinal int) control.Write {
	pod, set := r.podName(ordinal), r.set.Name
	return kinds.PersistentVolumeClaims.Create(claim).
		Provided(control.Alive(kinds.StatefulSets.Ref(r.set))). // nothing would collect a retained claim of a deleted set
		OnSuccess(control.Normal("SuccessfulCreate",
			fmt.Sprintf("create Claim %s Pod %s in StatefulSet %s success", claim.Name, pod, set))).
		OnFailure(control.Warning("FailedCreate",
			fmt.Sprintf("create Claim %s for Pod %s in StatefulSet %s failed error: %s", claim.Name, pod, set,
				control.Cause)))
}

// hasStaleOwner reports whether a claim belongs to an earlier set or Pod of the same name. A Pod that
// started on it would lose it to the garbage collector.
func (r *setState) hasStaleOwner(claim *corev1.PersistentVolumeClaim, ordinal int, pod types.UID) bool {
	return slices.ContainsFunc(claim.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return refersTo(ref, kinds.Pods.Resource, r.podName(ordinal)) && ref.UID != pod ||
			refersTo(ref, kinds.StatefulSets.Resource, r.set.Name) && ref.UID != r.set.UID
	})
}

func refersTo(ref metav1.OwnerReference, resource control.Resource, name string) bool {
	return ref.Name == name && ref.Kind == resource.Kind && ref.APIVersion == resource.GroupVersion().String()
}
