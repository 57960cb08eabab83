package placement

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// A Reservation gives a claim an existing volume, or if Volume is nil has one made for the chosen node.
type Reservation struct {
	Claim  *corev1.PersistentVolumeClaim
	Volume *corev1.PersistentVolume
}

// volumeNeeds are what a Pod's claims ask of a node.
type volumeNeeds struct {
	bound       []*volume              // nil for one that does not exist
	delayed     []delayedClaim         // the smallest first, so that it takes no volume that a larger one needs
	exclusive   []types.NamespacedName // the ReadWriteOncePod claims
	attachments sets.Set[attachment]   // those of its inline volumes too
}

// A delayedClaim is an unbound claim whose class has the binding mode WaitForFirstConsumer.
type delayedClaim struct {
	*corev1.PersistentVolumeClaim
	class        *storagev1.StorageClass
	reserved     *volume    // one that names the claim, which the binder will take
	available    []*volume  // or else the free ones that suit it, the best first
	withCapacity []capacity // those that have room for a new one
}

// needsOf fails if the state of a claim keeps the Pod off all nodes.
func (s *Storage) needsOf(pod *Pod) (needs volumeNeeds, err error) {
	for i := range pod.Spec.Volumes {
		if err := s.checkClaim(pod, &pod.Spec.Volumes[i]); err != nil {
			return needs, err
		}
	}
	if len(pod.Claims)+len(pod.attachments) > 0 {
		needs.attachments = sets.New(pod.attachments...)
	}
	for _, name := range pod.Claims {
		claim := s.claims[name]
		needs.attachments.Insert(s.attachmentFor(name))
		switch class := s.classes[volumehelper.GetPersistentVolumeClaimClass(claim)]; {
		case volumestate.Bound(claim):
			needs.bound = append(needs.bound, s.volumes[claim.Spec.VolumeName])
		case !pod.profile.filters(VolumeBinding):
		case claim.Spec.VolumeName == "" && volumestate.WaitsForConsumer(class):
			needs.delayed = append(needs.delayed, s.optionsOf(claim, class))
		default:
			return needs, errors.New("pod has unbound immediate PersistentVolumeClaims")
		}
		if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
			needs.exclusive = append(needs.exclusive, name)
		}
	}
	slices.SortStableFunc(needs.delayed, func(a, b delayedClaim) int {
		return a.Spec.Resources.Requests.Storage().Cmp(*b.Spec.Resources.Requests.Storage())
	})
	return needs, nil
}

func (s *Storage) checkClaim(pod *Pod, of *corev1.Volume) error {
	name := volumestate.ClaimName(pod.Pod, of)
	switch claim := s.claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; {
	case name == "":
		return nil
	case claim == nil && of.Ephemeral != nil:
		return fmt.Errorf("waiting for ephemeral volume controller to create the persistentvolumeclaim %q", name)
	case claim == nil:
		return fmt.Errorf("persistentvolumeclaim %q not found", name)
	case claim.Status.Phase == corev1.ClaimLost:
		return fmt.Errorf("persistentvolumeclaim %q bound to non-existent persistentvolume %q", name, claim.Spec.VolumeName)
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("persistentvolumeclaim %q is being deleted", name)
	case of.Ephemeral != nil:
		return ephemeral.VolumeIsForPod(pod.Pod, claim)
	}
	return nil
}

func (s *Storage) optionsOf(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) delayedClaim {
	delayed := delayedClaim{PersistentVolumeClaim: claim, class: class, withCapacity: s.roomFor(claim, class)}
	for v := range s.volumeIndex[forClaim(claim.Namespace, claim.Name)] {
		if volumestate.ReservedFor(v.PersistentVolume, claim) && (delayed.reserved == nil || v.Name < delayed.reserved.Name) {
			delayed.reserved = v
		}
	}
	if delayed.reserved == nil && !volumehelper.IsDelayBindingProvisioning(claim) {
		suits, byFit := volumestate.Suits(claim), volumestate.ByFit(claim)
		delayed.available = slices.SortedFunc(
			s.volumeIndex.find([]indexKey{freeIn(class.Name)}, func(v *volume) bool { return suits(v.PersistentVolume) }),
			func(a, b *volume) int { return byFit(a.PersistentVolume, b.PersistentVolume) })
	}
	return delayed
}

// reserveOn finds each delayed claim a volume that the node can reach, or a provisioner that can make one. If there is
// neither, it returns the reason.
func (needs volumeNeeds) reserveOn(n *node) (reservations []Reservation, whyNot string) {
	const noVolume = "node(s) didn't find available persistent volumes to bind"
	usable := func(v *volume) bool {
		taken := slices.ContainsFunc(reservations, func(r Reservation) bool { return r.Volume == v.PersistentVolume })
		return !taken && v.reaches(n) && v.inZoneOf(n)
	}
	for _, claim := range needs.delayed {
		selected, asked := claim.Annotations[volumehelper.AnnSelectedNode]
		switch match := slices.IndexFunc(claim.available, usable); {
		case claim.reserved != nil:
			if !usable(claim.reserved) {
				return nil, noVolume
			}
		case asked:
			if selected != n.name {
				return nil, noVolume
			}
		case match >= 0:
			reservations = append(reservations, Reservation{
				claim.PersistentVolumeClaim, claim.available[match].PersistentVolume,
			})
		case !provisionsFor(claim.class, n):
			return nil, noVolume
		case !slices.ContainsFunc(claim.withCapacity, func(c capacity) bool {
			return c.nodes.Matches(labels.Set(n.object.Labels))
		}):
			return nil, "node(s) did not have enough free storage"
		default:
			reservations = append(reservations, Reservation{Claim: claim.PersistentVolumeClaim})
		}
	}
	return reservations, ""
}

func provisionsFor(class *storagev1.StorageClass, n *node) bool {
	excludes := func(r corev1.TopologySelectorLabelRequirement) bool {
		value, has := n.domain(r.Key)
		return !has || !slices.Contains(r.Values, value)
	}
	allows := func(t corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(t.MatchLabelExpressions, excludes)
	}
	return class.Provisioner != volumehelper.NotSupportedProvisioner &&
		(len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, allows))
}

// volumeUse filters by the volumes that other Pods use: inline disks and ReadWriteOncePod claims.
func (s *search) volumeUse(n *node) filterResult {
	if s.pod.hasDiskConflict(n) {
		return reject("node(s) had no available disk", preemptionMayHelp)
	}
	if s.exclusiveClaimUsers > 0 {
		return reject("node(s) unavailable due to PersistentVolumeClaim "+
			"with ReadWriteOncePod access mode already in-use by another pod", dependsOnOtherPods|preemptionMayHelp)
	}
	return filterResult{}
}

// volumeReach filters by whether the Pod's volumes are accessible from the node.
func (s *search) volumeReach(n *node) (r filterResult) {
	bound := s.volumes.bound
	if slices.Contains(bound, nil) {
		return reject("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)", 0)
	}
	if slices.ContainsFunc(bound, func(v *volume) bool { return !v.reaches(n) }) {
		r.reasons = append(r.reasons, "node(s) didn't match PersistentVolume's node affinity")
	}
	if _, whyNot := s.volumes.reserveOn(n); whyNot != "" {
		r.reasons = append(r.reasons, whyNot)
	}
	return r
}

// volumeZone filters by the labels that placed a volume before there was node affinity.
func (s *search) volumeZone(n *node) filterResult {
	if slices.ContainsFunc(s.volumes.bound, func(v *volume) bool { return v != nil && !v.inZoneOf(n) }) {
		return reject("node(s) had no available volume zone", 0)
	}
	return filterResult{}
}
