package simulated

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podrefs"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// mountClaims reports whether the node can mount every PersistentVolumeClaim that the Pod uses.
func (s *simulation) mountClaims() bool {
	return s.setUpEach(func(volume *corev1.Volume) error {
		name := volumestate.ClaimName(s.pod, volume)
		if name == "" {
			return nil
		}
		err := s.mountClaim(volume, name)
		if err != nil {
			s.missing = append(s.missing,
				control.Ref{Resource: kinds.PersistentVolumeClaims.Resource, Namespace: s.pod.Namespace, Name: name})
		}
		return err
	})
}

func (s *simulation) mountClaim(volume *corev1.Volume, name string) error {
	claim, found := kinds.PersistentVolumeClaims.Get(s.view, s.pod.Namespace, name)
	if !found {
		return fmt.Errorf("persistentvolumeclaim %q not found", name)
	}
	if err := admit.CheckClaim(s.pod, volume, claim); err != nil {
		return err
	}
	bound, found := kinds.PersistentVolumes.Get(s.view, "", claim.Spec.VolumeName)
	if !found {
		return fmt.Errorf("persistentvolume %q not found", claim.Spec.VolumeName)
	}
	if err := admit.CheckVolume(s.node.Node, claim, bound); err != nil {
		return err
	}
	if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return nil
	}
	if holder := s.holderOf(claim); holder.UID != s.pod.UID {
		return fmt.Errorf("the claim %s has the access mode ReadWriteOncePod, and the Pod %s uses it", name, holder.Name)
	}
	return nil
}

// holderOf returns the Pod of this node that has mounted a claim, or else gives the claim to this one.
func (s *simulation) holderOf(claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	holders := s.node.exclusiveClaims
	if holders == nil {
		holders = map[types.NamespacedName]*corev1.Pod{}
		s.node.exclusiveClaims = holders
		for _, pod := range kinds.PodsByNode.Get(s.view, s.node.Name) {
			if _, mounted := podstatus.SandboxReadySince(pod); mounted && !podstate.Finished(pod) {
				for _, name := range podrefs.Claims(pod) {
					holders[types.NamespacedName{Namespace: pod.Namespace, Name: name}] = pod
				}
			}
		}
	}
	key := types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
	holders[key] = cmp.Or(holders[key], s.pod)
	return holders[key]
}
