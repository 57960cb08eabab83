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
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// This file models the limits that CSI drivers publish: attach limits and storage capacity.

// SetAttachLimits records how many volumes each CSI driver can attach to a node.
func (s *Storage) SetAttachLimits(nodeName string, drivers []storagev1.CSINodeDriver) {
	delete(s.attachable, nodeName)
	for _, driver := range drivers {
		if driver.Allocatable != nil && driver.Allocatable.Count != nil {
			if s.attachable[nodeName] == nil {
				s.attachable[nodeName] = map[string]int{}
			}
			s.attachable[nodeName][driver.Name] = int(*driver.Allocatable.Count)
		}
	}
}

// driverOf returns the CSI driver that attaches a claim's volume, or that is going to.
func (s *Storage) driverOf(name types.NamespacedName) string {
	claim := s.claims[name]
	if claim == nil {
		return ""
	}
	if v := s.volumes[claim.Spec.VolumeName]; v != nil {
		if v.Spec.CSI == nil {
			return ""
		}
		return v.Spec.CSI.Driver
	}
	if class := s.classes[volumehelper.GetPersistentVolumeClaimClass(claim)]; class != nil {
		return class.Provisioner
	}
	return ""
}

// exceedsAttachLimit reports whether a Pod would bring a node more volumes of some driver than it takes.
func (s *Storage) exceedsAttachLimit(pod *Pod, n *node) bool {
	for _, claim := range pod.Claims {
		driver := s.driverOf(claim)
		limit, limited := s.attachable[n.name][driver]
		if !limited || n.claims[claim] > 0 {
			continue
		}
		added := slices.DeleteFunc(slices.Clone(pod.Claims),
			func(claim types.NamespacedName) bool { return n.claims[claim] > 0 })
		all := slices.AppendSeq(added, maps.Keys(n.claims))
		if len(slices.DeleteFunc(all, func(claim types.NamespacedName) bool { return s.driverOf(claim) != driver })) > limit {
			return true
		}
	}
	return false
}

// A capacity is the largest volume that a driver can make for some nodes.
type capacity struct {
	nodes   labels.Selector
	largest resource.Quantity
}

// SetPublishesCapacity records whether a CSI driver publishes CSIStorageCapacity objects. If so, it can provision only
// where one of them has room.
func (s *Storage) SetPublishesCapacity(driver string, publishesCapacity bool) {
	s.publishesCapacity.Delete(driver)
	if publishesCapacity {
		s.publishesCapacity.Insert(driver)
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

// roomFor selects the nodes for which a class's driver has enough left to make the claim's volume.
func (s *Storage) roomFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (nodes []labels.Selector) {
	if !s.publishesCapacity.Has(class.Provisioner) {
		return []labels.Selector{labels.Everything()}
	}
	for _, published := range s.capacities[class.Name] {
		if published.largest.Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0 {
			nodes = append(nodes, published.nodes)
		}
	}
	return nodes
}
