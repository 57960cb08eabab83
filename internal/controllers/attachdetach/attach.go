package attachdetach

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// attachmentNames is for a plan to which only the existence of a VolumeAttachment matters.
var attachmentNames = kinds.VolumeAttachments.Only(func(_, _ *storagev1.VolumeAttachment) bool { return false })

// nodeLists is for the plan of the whole cluster, which is costly and does not depend on what a node has in use.
var nodeLists = kinds.Nodes.Only(func(old, cur *corev1.Node) bool {
	return volumestate.Managed(old) != volumestate.Managed(cur) ||
		!slices.Equal(old.Status.VolumesAttached, cur.Status.VolumesAttached)
})

// planAttaching begins every attachment. It is one plan for the whole cluster, because that sees all its own earlier
// writes, and so never gives one ReadWriteOnce volume to two nodes.
func (o Options) planAttaching(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	pods := podsByNode.Get(v, anyNode)
	slices.SortStableFunc(pods, byPrecedence)
	d := demandOf(v, pods)
	needs, holders := d.needs, newHolders(v, d)
	var creates []control.Write
	listed := map[*corev1.Node][]*need{}
	for _, n := range needs {
		node, found := nodeLists.Get(v, "", n.node)
		if !found || !volumestate.Managed(node) || o.hasBegun(v, n, node) {
			continue
		}
		others := holders.others(n)
		switch {
		case len(others) > 0:
			p.Events = append(p.Events, holders.refuse(n, others)...)
			continue
		case n.IsCSI():
			creates = append(creates, createAttachment(n))
		default:
			listed[node] = append(listed[node], n)
		}
		holders.add(n.UniqueName, n.node)
	}
	p.Memory = refusedLast(v, creates)
	p.Add(creates...)
	byName := func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) }
	for _, node := range slices.SortedFunc(maps.Keys(listed), byName) {
		p.Add(setAttached(node, node.Status.VolumesAttached, listed[node]))
	}
	p.Why = fmt.Sprintf("Pods need %d attachments, and %d writes are due", len(needs), len(p.Writes))
	return p
}

// byPrecedence gives a contested volume to a Pod that has started with it, and otherwise to the oldest.
func byPrecedence(a, b *corev1.Pod) int {
	switch aWaits, bWaits := a.Status.Phase == corev1.PodPending, b.Status.Phase == corev1.PodPending; {
	case aWaits == bWaits:
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	case aWaits:
		return 1
	}
	return -1
}

// hasBegun also holds for a VolumeAttachment that is being deleted, whose successor has to wait for the name.
func (o Options) hasBegun(v control.View, n *need, node *corev1.Node) bool {
	if volumestate.IsAttached(node, n.UniqueName) && (!n.IsCSI() || o.DisableReconcileSync) {
		return true
	}
	_, exists := attachmentNames.Get(v, "", n.AttachmentName(n.node))
	return exists
}

// createAttachment names the Pod as the slot. A series of short Pods on one volume then does not look like a
// VolumeAttachment that somebody keeps deleting, which is replaced ever more slowly.
func createAttachment(n *need) control.Write {
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: n.AttachmentName(n.node)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: n.Driver, NodeName: n.node, Source: n.Source},
	}
	running := func(*storagev1.VolumeAttachment) control.ReplicaState { return control.ReplicaRunning }
	return kinds.VolumeAttachments.CreateReplica(attachment, attachment.Name+"/"+string(n.pods[0].UID), running).
		OnFailure(n.tell(attachFailed(n.Name, control.Cause))...)
}

// refusals has the time at which each VolumeAttachment that is still to be created was last refused.
type refusals map[string]time.Time

// refusedLast sorts creates by their latest refusal. The runtime drops the creates that follow a refused one, so one that
// admission keeps refusing would otherwise hold up the rest of the cluster.
func refusedLast(v control.View, creates []control.Write) control.Memory {
	earlier, _ := control.Recall[refusals](v)
	refused := refusals{}
	for _, w := range creates {
		refused[w.Target.Name] = earlier[w.Target.Name]
	}
	for _, failure := range v.Failures() {
		refused[failure.Target.Name] = v.Now()
	}
	slices.SortStableFunc(creates, func(a, b control.Write) int {
		return refused[a.Target.Name].Compare(refused[b.Target.Name])
	})
	return control.Remember(refused)
}

// setAttached makes a node's volumesAttached the kept entries and the added ones.
func setAttached(node *corev1.Node, kept []corev1.AttachedVolume, added []*need) control.Write {
	all := slices.Clone(kept)
	var events []control.Event
	for _, n := range added {
		all = append(all, corev1.AttachedVolume{Name: n.UniqueName})
		events = append(events, n.tell(attachSucceeded(n.Name))...)
	}
	return kinds.Nodes.UpdateSubresource(node, "status", func(node *corev1.Node) { node.Status.VolumesAttached = all }).
		OnSuccess(events...)
}
