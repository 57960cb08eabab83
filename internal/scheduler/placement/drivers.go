package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// This file models what CSI drivers publish about themselves and about their storage capacity.

// A capacity is the largest volume that a driver can make for some nodes.
type capacity struct {
	nodes   labels.Selector
	largest resource.Quantity
}

// SetDriver records what a CSIDriver asks of the scheduler. For the zero spec it forgets the driver.
func (s *Storage) SetDriver(name string, spec storagev1.CSIDriverSpec) {
	s.publishesCapacity.Delete(name)
	s.requiredDrivers.Delete(name)
	if ptr.Deref(spec.StorageCapacity, false) { // it can then provision only where a CSIStorageCapacity has room
		s.publishesCapacity.Insert(name)
	}
	if ptr.Deref(spec.PreventPodSchedulingIfMissing, false) {
		s.requiredDrivers.Insert(name)
	}
}

// SetCapacity adds what a driver has published.
func (s *Storage) SetCapacity(object *storagev1.CSIStorageCapacity) {
	nodes, err := metav1.LabelSelectorAsSelector(object.NodeTopology)
	largest := cmp.Or(object.MaximumVolumeSize, object.Capacity)
	if err != nil || largest == nil {
		return
	}
	if s.capacities[object.StorageClassName] == nil {
		s.capacities[object.StorageClassName] = map[types.UID]capacity{}
	}
	s.capacities[object.StorageClassName][object.UID] = capacity{nodes, *largest}
}

// RemoveCapacity undoes SetCapacity.
func (s *Storage) RemoveCapacity(object *storagev1.CSIStorageCapacity) {
	delete(s.capacities[object.StorageClassName], object.UID)
	if len(s.capacities[object.StorageClassName]) == 0 {
		delete(s.capacities, object.StorageClassName)
	}
}

// roomFor returns the capacities of a class's driver that have enough left to make the claim's volume. For a driver that
// publishes none, that is one for all nodes, of no known size.
func (s *Storage) roomFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (enough []capacity) {
	if !s.publishesCapacity.Has(class.Provisioner) {
		return []capacity{{nodes: labels.Everything()}}
	}
	for _, published := range s.capacities[class.Name] {
		if published.largest.Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0 {
			enough = append(enough, published)
		}
	}
	return enough
}

// storageScore is the mean, over the storage classes, of what the profile's shape gives the share of the storage that the
// Pod's unbound claims would take. That is of the existing volumes that they would get or, if they get none, of the
// capacity that the drivers have left.
func (s *search) storageScore(n *node) float64 {
	reservations, _ := s.volumes.reserveOn(n)
	getsExisting := slices.ContainsFunc(reservations, func(r Reservation) bool { return r.Volume != nil })
	requested, offered := map[string]float64{}, map[string]float64{}
	for _, r := range reservations {
		claim := s.volumes.delayed[slices.IndexFunc(s.volumes.delayed,
			func(d delayedClaim) bool { return d.PersistentVolumeClaim == r.Claim })]
		class := claim.class.Name
		switch {
		case r.Volume != nil:
			offered[class] += r.Volume.Spec.Capacity.Storage().AsApproximateFloat64()
		case getsExisting:
			continue
		default:
			for _, c := range claim.withCapacity {
				if c.nodes.Matches(labels.Set(n.object.Labels)) {
					offered[class] = max(offered[class], c.largest.AsApproximateFloat64())
				}
			}
		}
		requested[class] += r.Claim.Spec.Resources.Requests.Storage().AsApproximateFloat64()
	}
	var score float64
	for _, class := range slices.Sorted(maps.Keys(requested)) { // in one order, so that equal nodes get equal sums
		if offered[class] > 0 {
			score += s.pod.profile.StorageUtilization.at(requested[class]/offered[class]) / float64(len(requested))
		}
	}
	return score
}
