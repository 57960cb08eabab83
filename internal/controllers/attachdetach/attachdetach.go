// Package attachdetach decides which volumes are attached to which nodes. It asks CSI drivers for that through
// VolumeAttachments, and tells the nodes through their status.
//
// A node and this controller hand a volume back and forth through two lists in the Node's status:
//
//  1. The node lists the volume in volumesInUse, and then mounts it once it finds it in volumesAttached.
//  2. The node unmounts it, and then takes it off volumesInUse.
//  3. The controller takes it off volumesAttached, by an update that is conditional on a version without it in use.
//  4. Only then does the controller delete the VolumeAttachment.
//
// Both lists are in one object, so after step 3 the node has not mounted the volume and will not, however far the
// controller's view of Pods and claims lags. Only a node that has failed loses a volume that it lists as in use.
package attachdetach

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Options are kube-controller-manager's flags for this controller. The zero value has their defaults.
type Options struct {
	// DisableForceDetachOnTimeout leaves a volume on a failed node until that is tainted as out of service.
	DisableForceDetachOnTimeout bool
	// DisableReconcileSync keeps a volume in volumesAttached while a Pod needs it, whatever becomes of its
	// VolumeAttachment.
	DisableReconcileSync bool
}

// UnmountTimeout is how long a failed node gets to unmount a volume that no Pod there needs.
const UnmountTimeout = 6 * time.Minute

var identity = control.Identity{Name: "attachdetach"}

// Runners returns the controller's three parts.
func Runners(o Options) []control.Runner {
	uses := func(writes ...control.Access) []control.Access {
		return slices.Concat(kinds.StorageUses(), writes,
			[]control.Access{kinds.Pods.Read(), kinds.Nodes.Read(), kinds.VolumeAttachments.Read()})
	}
	nodeStatus := kinds.Nodes.Subresource("status", control.Update)
	return []control.Runner{
		control.Controller[*control.Cluster]{
			Identity: identity, For: control.WholeCluster, Plan: o.planAttaching,
			Uses: uses(kinds.VolumeAttachments.Write(control.Create), nodeStatus),
		},
		control.Controller[*corev1.Node]{
			Identity: identity, For: nodes, When: volumestate.Managed, Plan: o.planNode,
			Uses: uses(kinds.VolumeAttachments.Write(control.Delete), nodeStatus),
		},
		control.Controller[*storagev1.VolumeAttachment]{
			Identity: identity, For: kinds.VolumeAttachments, When: isDeletable, Plan: o.planWithoutNode,
			Uses: uses(kinds.VolumeAttachments.Write(control.Delete)),
		},
	}
}

// nodes leaves out heartbeats.
var nodes = kinds.Nodes.Only(func(old, cur *corev1.Node) bool {
	return volumestate.Managed(old) != volumestate.Managed(cur) ||
		isReady(old) != isReady(cur) || isOutOfService(old) != isOutOfService(cur) ||
		!slices.Equal(old.Status.VolumesAttached, cur.Status.VolumesAttached) ||
		!slices.Equal(old.Status.VolumesInUse, cur.Status.VolumesInUse)
})

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func isOutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// isDeletable leaves out a VolumeAttachment that somebody has made under a name of their own.
func isDeletable(attachment *storagev1.VolumeAttachment) bool {
	return attachment.DeletionTimestamp == nil && volumestate.IsAttachmentName(attachment.Name)
}
