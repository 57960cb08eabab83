package attachdetach

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

var nodeNames = kinds.Nodes.Only(func(_, _ *corev1.Node) bool { return false })

// planWithoutNode detaches a volume from a node whose Node is deleted. The machine may still run and have the volume
// mounted, so it counts as a failed node that has the volume in use.
func (o Options) planWithoutNode(
	v control.View, attachment *storagev1.VolumeAttachment,
) (p control.Plan[*storagev1.VolumeAttachment]) {
	node := attachment.Spec.NodeName
	if _, exists := nodeNames.Get(v, "", node); exists {
		return p
	}
	d := demandOf(v, podsByNode.Get(v, node))
	isFor := func(n *need) bool { return n.AttachmentName(node) == attachment.Name }
	if d.hasLost(attachment) || slices.ContainsFunc(d.needs, isFor) {
		p.Why = "its node is gone, but still has a Pod that needs the volume"
		return p
	}
	unneededSince, known := control.Recall[time.Time](v)
	if !known {
		unneededSince = v.Now()
	}
	p.Memory = control.Remember(unneededSince)
	if attachment.Status.Attached && (o.DisableForceDetachOnTimeout || !v.Reached(unneededSince.Add(UnmountTimeout))) {
		p.Why = "its node is gone, and may not have unmounted the volume"
		return p
	}
	p.Why = "its node is gone"
	p.Add(kinds.VolumeAttachments.DeleteWith(attachment, *metav1.NewRVDeletionPrecondition(attachment.ResourceVersion)).
		Provided(control.Gone(control.Ref{Resource: kinds.Nodes.Resource, Name: node})))
	return p
}
