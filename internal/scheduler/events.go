package scheduler

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

func occupiesNode(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !podstate.Finished(pod) }

func (s *state) awaitsNode(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && s.options.Profiles[pod.Spec.SchedulerName] != nil &&
		len(pod.Spec.SchedulingGates) == 0 && podstate.Active(pod)
}

// sameForPlacement reports whether two versions of a Pod are equal in all fields that placement reads.
func sameForPlacement(old, new *corev1.Pod) bool {
	return old.Spec.NodeName == new.Spec.NodeName && old.Generation == new.Generation &&
		old.DeletionTimestamp.Equal(new.DeletionTimestamp) && maps.Equal(old.Labels, new.Labels) &&
		objectwalk.Equal(&old.OwnerReferences, &new.OwnerReferences) &&
		(new.Generation == 1 || // a resize takes an edit of the spec first
			!podstate.ResizeStatusChanged(old, new) && equality.Semantic.DeepEqual(old.Status.Resources, new.Status.Resources))
}

func sameClaimNames(old, new *corev1.Pod) bool {
	return claimhelper.PodStatusEqual(old.Status.ResourceClaimStatuses, new.Status.ResourceClaimStatuses) &&
		claimhelper.PodExtendedStatusEqual(old.Status.ExtendedResourceClaimStatus, new.Status.ExtendedResourceClaimStatus)
}

func (s *state) podChanged(old, new *corev1.Pod) {
	if old != nil && (new == nil || new.UID != old.UID) {
		s.forget(old)
	}
	if new == nil {
		return
	}
	switch p := s.pending[new.UID]; {
	case occupiesNode(new):
		if p != nil {
			s.removePending(p, new.Spec.NodeName)
		}
		s.boundPodChanged(new)
	case !s.awaitsNode(new):
		s.forget(new)
	case p == nil:
		s.addPending(s.options.Profiles[new.Spec.SchedulerName].NewPod(new))
	default:
		s.pendingPodChanged(p, new)
	}
}

// boundPodChanged stores even a version that differs only in its status, since preemption updates a victim's status and
// needs its latest resourceVersion.
func (s *state) boundPodChanged(pod *corev1.Pod) {
	if placed := s.cluster.Placed(pod.UID, pod.Spec.NodeName); placed != nil && sameForPlacement(placed.Pod, pod) {
		placed.Pod = pod
		return
	}
	s.place(placement.NewPod(pod), pod.Spec.NodeName)
}

func (s *state) pendingPodChanged(p *pendingPod, pod *corev1.Pod) {
	if sameForPlacement(p.pod.Pod, pod) && sameClaimNames(p.pod.Pod, pod) {
		p.pod.Pod = pod
		if p.diagnosis != (diagnosis{}) && !p.diagnosis.shownBy(pod) {
			s.activate(p)
		}
		return
	}
	p.pod = p.pod.Profile().NewPod(pod)
	s.indexResourceClaims(p, pod)
	for _, node := range p.assumedNodes() {
		s.place(p.pod, node)
	}
	s.nominate(p, p.nominated)
	s.activate(p)
}

func (s *state) forget(pod *corev1.Pod) {
	s.release(pod.UID, pod.Spec.NodeName)
	s.cluster.UnmarkVictim(pod.UID)
	if p := s.pending[pod.UID]; p != nil {
		s.removePending(p, "")
	}
}

func (s *state) nodeChanged(old, new *corev1.Node) {
	if new == nil {
		s.cluster.RemoveNode(old.Name)
	} else {
		s.cluster.SetNode(new)
	}
	if old == nil || new == nil || placement.NodeChangeMatters(old, new) {
		s.changedNodes.Insert(cmp.Or(new, old).Name)
	}
}

func (s *state) namespaceChanged(old, new *corev1.Namespace) {
	if new == nil {
		s.cluster.RemoveNamespace(old.Name)
		return
	}
	s.cluster.SetNamespace(new)
	if old == nil || !maps.Equal(old.Labels, new.Labels) {
		for p := range s.dependOnOtherPods {
			s.activate(p)
		}
	}
}

// budgetChanged activates no Pod: a PodDisruptionBudget affects which victims are chosen, and never whether there are
// any.
func (s *state) budgetChanged(old, new *policyv1.PodDisruptionBudget) {
	if new == nil {
		s.cluster.RemoveBudget(old)
	} else {
		s.cluster.SetBudget(new)
	}
}

func nameOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (s *state) claimChanged(old, new *corev1.PersistentVolumeClaim) {
	if new == nil {
		s.cluster.RemoveClaim(nameOf(old))
	} else {
		s.cluster.SetClaim(new)
	}
	s.activateClaimUsers(nameOf(cmp.Or(new, old)))
}

func (s *state) activateClaimUsers(claim types.NamespacedName) {
	for p := range s.byClaim[claim] {
		s.activate(p)
	}
}

func (s *state) volumeChanged(old, new *corev1.PersistentVolume) {
	known := s.cluster.Volume(cmp.Or(new, old).Name) // unlike old, it may be an assumed version that was never stored
	if new == nil {
		s.cluster.RemoveVolume(old.Name)
	} else {
		s.cluster.SetVolume(new)
		s.storageChanged = s.storageChanged || new.Spec.ClaimRef == nil
	}
	for _, volume := range [...]*corev1.PersistentVolume{known, new} {
		if volume != nil && volume.Spec.ClaimRef != nil {
			s.activateClaimUsers(types.NamespacedName{
				Namespace: volume.Spec.ClaimRef.Namespace, Name: volume.Spec.ClaimRef.Name,
			})
		}
	}
}

func (s *state) classChanged(old, new *storagev1.StorageClass) {
	if new == nil {
		s.cluster.RemoveClass(old.Name)
	} else {
		s.cluster.SetClass(new)
	}
	s.storageChanged = true
}

func (s *state) attachLimitsChanged(old, new *storagev1.CSINode) {
	if new == nil {
		s.cluster.SetAttachLimits(old.Name, nil)
	} else {
		s.cluster.SetAttachLimits(new.Name, new.Spec.Drivers)
	}
	s.storageChanged = true
}

func (s *state) attachmentChanged(old, new *storagev1.VolumeAttachment) {
	if old != nil {
		s.cluster.RemoveAttachment(old)
		s.storageChanged = true
	}
	if new != nil {
		s.cluster.SetAttachment(new)
	}
}

func (s *state) driverChanged(old, new *storagev1.CSIDriver) {
	if new == nil {
		s.cluster.SetDriver(old.Name, storagev1.CSIDriverSpec{})
	} else {
		s.cluster.SetDriver(new.Name, new.Spec)
	}
	s.storageChanged = true
}

func (s *state) capacityChanged(old, new *storagev1.CSIStorageCapacity) {
	if old != nil {
		s.cluster.RemoveCapacity(old)
	}
	if new != nil {
		s.cluster.SetCapacity(new)
		s.storageChanged = true
	}
}
