package scheduler

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

func occupiesNode(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !podstate.Finished(pod) }

func awaitsNode(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.Spec.SchedulerName == corev1.DefaultSchedulerName &&
		len(pod.Spec.SchedulingGates) == 0 && podstate.Active(pod)
}

// placedAlike reports whether two versions of a Pod differ in nothing that placement goes by.
func placedAlike(old, new *corev1.Pod) bool {
	return old.Spec.NodeName == new.Spec.NodeName && old.Generation == new.Generation &&
		old.DeletionTimestamp.Equal(new.DeletionTimestamp) && maps.Equal(old.Labels, new.Labels) &&
		objectwalk.Equal(&old.OwnerReferences, &new.OwnerReferences) &&
		(new.Generation == 1 || !podstate.ResizeAnswered(old, new)) // a resize takes an edit of the spec first
}

func (s *state) podChanged(old, new *corev1.Pod) {
	if old != nil && (new == nil || new.UID != old.UID) {
		s.forget(old)
	}
	if new == nil {
		return
	}
	switch c := s.candidates[new.UID]; {
	case occupiesNode(new):
		if c != nil {
			s.dismiss(c, new.Spec.NodeName)
		}
		s.residentChanged(new)
	case !awaitsNode(new):
		s.forget(new)
	case c == nil:
		s.admit(placement.NewPod(new))
	default:
		s.candidateChanged(c, new)
	}
}

// residentChanged keeps even a mere status report, since a victim's condition is written onto its latest version.
func (s *state) residentChanged(pod *corev1.Pod) {
	if placed := s.cluster.Placed(pod.UID, pod.Spec.NodeName); placed != nil && placedAlike(placed.Pod, pod) {
		placed.Pod = pod
		return
	}
	s.place(placement.NewPod(pod), pod.Spec.NodeName)
}

func (s *state) candidateChanged(c *candidate, pod *corev1.Pod) {
	if placedAlike(c.pod.Pod, pod) {
		if c.pod.Pod = pod; c.verdict != (verdict{}) && !c.verdict.shownBy(pod) {
			s.wake(c)
		}
		return
	}
	c.pod = placement.NewPod(pod)
	for _, node := range c.seats() {
		s.place(c.pod, node)
	}
	s.nominate(c, c.nominated)
	s.wake(c)
}

func (s *state) forget(pod *corev1.Pod) {
	s.release(pod.UID, pod.Spec.NodeName)
	s.cluster.Spare(pod.UID)
	if c := s.candidates[pod.UID]; c != nil {
		s.dismiss(c, "")
	}
}

func (s *state) nodeChanged(old, new *corev1.Node) {
	if new == nil {
		s.cluster.RemoveNode(old.Name)
	} else {
		s.cluster.SetNode(new)
	}
	s.altered.Insert(cmp.Or(new, old).Name)
}

func (s *state) namespaceChanged(old, new *corev1.Namespace) {
	if new == nil {
		s.cluster.RemoveNamespace(old.Name)
		return
	}
	s.cluster.SetNamespace(new)
	if old == nil || !maps.Equal(old.Labels, new.Labels) {
		for c := range s.awaitingNeighbours {
			s.wake(c)
		}
	}
}

// budgetChanged wakes nobody: a budget sways the choice of victims, and never whether there are any.
func (s *state) budgetChanged(old, new *policyv1.PodDisruptionBudget) {
	if new == nil {
		s.cluster.RemoveBudget(old)
	} else {
		s.cluster.SetBudget(new)
	}
}

func nameOf(claim *corev1.PersistentVolumeClaim) types.NamespacedName {
	return types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
}

func (s *state) claimChanged(old, new *corev1.PersistentVolumeClaim) {
	if new == nil {
		s.cluster.RemoveClaim(nameOf(old))
	} else {
		s.cluster.SetClaim(new)
	}
	s.wakeUsers(nameOf(cmp.Or(new, old)))
}

func (s *state) wakeUsers(claim types.NamespacedName) {
	for c := range s.byClaim[claim] {
		s.wake(c)
	}
}

func (s *state) volumeChanged(old, new *corev1.PersistentVolume) {
	known := s.cluster.Volume(cmp.Or(new, old).Name) // unlike old, it may have a reservation that was never stored
	if new == nil {
		s.cluster.RemoveVolume(old.Name)
	} else {
		s.cluster.SetVolume(new)
		s.storageAltered = s.storageAltered || new.Spec.ClaimRef == nil
	}
	for _, volume := range [...]*corev1.PersistentVolume{known, new} {
		if volume != nil && volume.Spec.ClaimRef != nil {
			s.wakeUsers(types.NamespacedName{Namespace: volume.Spec.ClaimRef.Namespace, Name: volume.Spec.ClaimRef.Name})
		}
	}
}

func (s *state) classChanged(old, new *storagev1.StorageClass) {
	if new == nil {
		s.cluster.RemoveClass(old.Name)
	} else {
		s.cluster.SetClass(new)
	}
	s.storageAltered = true
}

func (s *state) attachLimitsChanged(old, new *storagev1.CSINode) {
	if new == nil {
		s.cluster.SetAttachLimits(old.Name, nil)
	} else {
		s.cluster.SetAttachLimits(new.Name, new.Spec.Drivers)
	}
	s.storageAltered = true
}

func (s *state) driverChanged(old, new *storagev1.CSIDriver) {
	s.cluster.SetMetered(cmp.Or(new, old).Name, new != nil && ptr.Deref(new.Spec.StorageCapacity, false))
	s.storageAltered = true
}

func (s *state) capacityChanged(old, new *storagev1.CSIStorageCapacity) {
	if old != nil {
		s.cluster.RemoveCapacity(old)
	}
	if new != nil {
		s.cluster.SetCapacity(new)
		s.storageAltered = true
	}
}
