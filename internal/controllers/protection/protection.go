// Package protection decides when a deleted PersistentVolumeClaim, PersistentVolume or VolumeAttributesClass is no
// longer in use. Each has a finalizer, from admission or else from here, and these controllers remove it.
package protection

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Claims holds a PersistentVolumeClaim while a Pod on a node has it.
var Claims = protect(kinds.PersistentVolumeClaims, "pvc-protection", claimUsers, kinds.Pods.Read())

// Volumes holds a PersistentVolume while it is bound.
var Volumes = protect(kinds.PersistentVolumes, "pv-protection", volumeUsers)

// AttributesClasses holds a VolumeAttributesClass while a claim or a volume names it.
var AttributesClasses = protect(kinds.VolumeAttributesClasses, "vac-protection", classUsers,
	kinds.PersistentVolumeClaims.Read(), kinds.PersistentVolumes.Read())

func protect[T control.Object](
	kind control.Kind[T], name string, users func(control.View, T) ([]control.Ref, error), reads ...control.Access,
) control.Controller[T] {
	finalizer := "kubernetes.io/" + name
	return control.Controller[T]{
		Identity: control.Identity{Name: name},
		For:      kind,
		Uses:     append(reads, kind.Read(control.Update)),
		When: func(obj T) bool {
			deleted, held := obj.GetDeletionTimestamp() != nil, slices.Contains(obj.GetFinalizers(), finalizer)
			return deleted == held
		},
		Plan: func(v control.View, obj T) (p control.Plan[T]) {
			if obj.GetDeletionTimestamp() == nil {
				p.Why = "it is not protected"
				p.Add(kind.Update(obj, func(obj T) { obj.SetFinalizers(append(obj.GetFinalizers(), finalizer)) }))
				return p
			}
			switch using, err := users(v, obj); {
			case err != nil:
				p.Why = "its users cannot be listed: " + err.Error()
			case len(using) > 0:
				p.Why, p.Waiting = "it is still in use", using
			default:
				p.Add(kind.Update(obj, func(obj T) {
					obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(),
						func(name string) bool { return name == finalizer }))
				}))
			}
			return p
		},
	}
}

var podsByClaim = kinds.Pods.Index(claimsInUse)

// claimsInUse returns none for a Pod without a node, which cannot start on a deleted claim.
func claimsInUse(pod *corev1.Pod) (claims []string) {
	if pod.Spec.NodeName == "" {
		return nil
	}
	// A Pod that has shut down may wait for its own ephemeral claim, in a foreground deletion.
	shutDown := ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		if name := volumestate.ClaimName(pod, volume); name != "" && (volume.Ephemeral == nil || !shutDown) {
			claims = append(claims, pod.Namespace+"/"+name)
		}
	}
	return claims
}

// claimUsers asks the server if the cache knows of none: a Pod may have been bound a moment ago.
func claimUsers(v control.View, claim *corev1.PersistentVolumeClaim) (users []control.Ref, err error) {
	key := claim.Namespace + "/" + claim.Name
	pods := podsByClaim.Get(v, key)
	if len(pods) == 0 {
		if pods, err = podsByClaim.GetLive(v, claim.Namespace, key); err != nil {
			return nil, err
		}
		if len(pods) > 0 {
			v.Reached(v.Now().Add(recheckAfter)) // the Pod may be gone again before the cache shows it
		}
	}
	for _, pod := range pods {
		users = append(users, kinds.Pods.Ref(pod))
	}
	return users, nil
}

const recheckAfter = time.Minute

func volumeUsers(_ control.View, volume *corev1.PersistentVolume) ([]control.Ref, error) {
	if volume.Status.Phase != corev1.VolumeBound {
		return nil, nil
	}
	claim := ptr.Deref(volume.Spec.ClaimRef, corev1.ObjectReference{})
	return []control.Ref{{
		Resource: kinds.PersistentVolumeClaims.Resource, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
	}}, nil
}

func classUsers(v control.View, class *storagev1.VolumeAttributesClass) (users []control.Ref, _ error) {
	named := func(name *string) bool { return ptr.Deref(name, "") == class.Name }
	for _, claim := range kinds.PersistentVolumeClaims.List(v, "", labels.Everything()) {
		changing := claim.Status.ModifyVolumeStatus
		if named(claim.Spec.VolumeAttributesClassName) || named(claim.Status.CurrentVolumeAttributesClassName) ||
			changing != nil && named(&changing.TargetVolumeAttributesClassName) {
			users = append(users, kinds.PersistentVolumeClaims.Ref(claim))
		}
	}
	for _, volume := range kinds.PersistentVolumes.List(v, "", labels.Everything()) {
		if named(volume.Spec.VolumeAttributesClassName) {
			users = append(users, kinds.PersistentVolumes.Ref(volume))
		}
	}
	return users, nil
}
