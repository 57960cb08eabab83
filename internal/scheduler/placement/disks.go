package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// inlineDisks returns the disks that a Pod names without a claim, and that cannot be mounted twice on one node.
func inlineDisks(pod *corev1.Pod) (disks []*corev1.VolumeSource) {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i].VolumeSource; v.GCEPersistentDisk != nil || v.AWSElasticBlockStore != nil ||
			v.ISCSI != nil || v.RBD != nil {
			disks = append(disks, v)
		}
	}
	return disks
}

// disksConflict reports whether two volumes are one disk, which not both of them only read. An EBS volume cannot even be
// shared for reading.
func disksConflict(a, b *corev1.VolumeSource) bool {
	switch {
	case a.AWSElasticBlockStore != nil && b.AWSElasticBlockStore != nil:
		return a.AWSElasticBlockStore.VolumeID == b.AWSElasticBlockStore.VolumeID
	case a.GCEPersistentDisk != nil && b.GCEPersistentDisk != nil:
		x, y := a.GCEPersistentDisk, b.GCEPersistentDisk
		return x.PDName == y.PDName && (!x.ReadOnly || !y.ReadOnly)
	case a.ISCSI != nil && b.ISCSI != nil:
		return a.ISCSI.IQN == b.ISCSI.IQN && (!a.ISCSI.ReadOnly || !b.ISCSI.ReadOnly)
	case a.RBD != nil && b.RBD != nil:
		x, y := a.RBD, b.RBD
		return x.RBDPool == y.RBDPool && x.RBDImage == y.RBDImage && (!x.ReadOnly || !y.ReadOnly) &&
			slices.ContainsFunc(x.CephMonitors, func(monitor string) bool { return slices.Contains(y.CephMonitors, monitor) })
	}
	return false
}

func (p *Pod) hasDiskConflict(n *node) bool {
	for _, disk := range p.disks {
		for other := range n.disks {
			if disksConflict(disk, other) {
				return true
			}
		}
	}
	return false
}
