package attachdetach

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// attacherTimeout is how long a CSI driver may leave a VolumeAttachment unanswered before the Pods get an event.
const attacherTimeout = 2 * time.Minute

var attachmentsByNode = kinds.VolumeAttachments.Index(func(attachment *storagev1.VolumeAttachment) []string {
	return []string{attachment.Spec.NodeName}
})

// A nodeVolume is all that is known of one volume on one node.
type nodeVolume struct {
	// key is the name of its VolumeAttachment, or its unique name if it is no CSI volume.
	key string
	// uniqueName is empty if only its VolumeAttachment is left.
	uniqueName corev1.UniqueVolumeName
	need       *need                       // nil if no Pod needs it
	attachment *storagev1.VolumeAttachment // nil if there is none
	isCSI      bool
	// listed and inUse say whether it is in volumesAttached and in volumesInUse.
	listed, inUse bool
}

// volumesOn joins the needs, the VolumeAttachments and the status of a node. It takes no PersistentVolume to do so, since
// that may be gone before its volume is detached.
func volumesOn(v control.View, node *corev1.Node, d demand) (all []*nodeVolume) {
	byKey := map[string]*nodeVolume{}
	withKey := func(key string) *nodeVolume {
		if byKey[key] == nil {
			byKey[key] = &nodeVolume{key: key}
			all = append(all, byKey[key])
		}
		return byKey[key]
	}
	find := func(a volumestate.Attachable) *nodeVolume {
		key := string(a.UniqueName)
		if a.IsCSI() {
			key = a.AttachmentName(node.Name)
		}
		volume := withKey(key)
		volume.uniqueName, volume.isCSI = a.UniqueName, a.IsCSI()
		return volume
	}
	for _, n := range d.needs {
		find(*n.Attachable).need = n
	}
	for _, attached := range node.Status.VolumesAttached {
		if a, known := volumestate.ParseUniqueName(attached.Name); known {
			find(a).listed = true
		}
	}
	for _, name := range node.Status.VolumesInUse {
		if a, known := volumestate.ParseUniqueName(name); known {
			find(a).inUse = true
		}
	}
	for _, attachment := range attachmentsByNode.Get(v, node.Name) {
		if volumestate.IsAttachmentName(attachment.Name) {
			volume := withKey(attachment.Name)
			volume.attachment, volume.isCSI = attachment, true
		}
	}
	return all
}

// isUsable reports whether the driver has attached the volume, and has not been asked to detach it.
func (volume *nodeVolume) isUsable() bool {
	return volume.attachment != nil && volume.attachment.Status.Attached && volume.attachment.DeletionTimestamp == nil
}

// A note is what a plan leaves for the next about one volume.
//
// A write that was not seen to fail may still be stored. If the controller changed its mind meanwhile, a node could be
// told to mount a volume whose VolumeAttachment is about to go. So listing a volume and deleting its VolumeAttachment are
// each repeated until the cache shows them, and the opposite step waits for that.
type note struct {
	// listing is the need for which the volume is to be listed.
	listing *need
	// deleting is the VolumeAttachment that is to go.
	deleting types.UID
	// unneededSince is when this controller found that no Pod needs the volume. A restart begins the time-out anew.
	unneededSince time.Time
}

// notes are by the volume's key.
type notes map[string]note

// A nodePlan collects the steps for the volumes of one node.
type nodePlan struct {
	control.Plan[*corev1.Node]
	Options
	view     control.View
	node     *corev1.Node
	demand   demand
	listing  []*need
	unlisted []corev1.UniqueVolumeName
	// forced are the events about the volumes among unlisted that the node has in use.
	forced []control.Event
}

// planNode keeps a node's volumesAttached, and detaches the volumes that the node is done with.
func (o Options) planNode(v control.View, node *corev1.Node) control.Plan[*corev1.Node] {
	p := nodePlan{Options: o, view: v, node: node, demand: demandOf(v, podsByNode.Get(v, node.Name))}
	p.Events = p.demand.refusals
	earlier, _ := control.Recall[notes](v)
	next := notes{}
	for _, volume := range volumesOn(v, node, p.demand) {
		if n := p.step(volume, earlier[volume.key]); n != (note{}) {
			next[volume.key] = n
		}
	}
	if len(p.listing)+len(p.unlisted) > 0 {
		kept := slices.DeleteFunc(slices.Clone(node.Status.VolumesAttached), func(a corev1.AttachedVolume) bool {
			return slices.Contains(p.unlisted, a.Name)
		})
		p.Add(setAttached(node, kept, p.listing).OnSuccess(p.forced...))
		p.Why = fmt.Sprintf("it gains %d volumes and loses %d", len(p.listing), len(p.unlisted))
	}
	if len(next) > 0 {
		p.Memory = control.Remember(next)
	}
	return p.Plan
}

// step plans for one volume, and returns the note for the next plan.
func (p *nodePlan) step(volume *nodeVolume, earlier note) note {
	attachment := volume.attachment
	var next note
	if !volume.listed && attachment != nil && earlier.deleting == attachment.UID {
		next.deleting = earlier.deleting
	}
	listFor := cmp.Or(volume.need, earlier.listing)
	switch {
	case next.deleting != "" && volume.need != nil: // the Pod gets a new VolumeAttachment
		return p.detach(volume, next)
	case listFor != nil && !volume.listed && volume.isUsable():
		p.listing = append(p.listing, listFor)
		next.listing = listFor
	case volume.need != nil:
		p.awaitAttacher(volume)
	case attachment != nil && !p.demand.hasLost(attachment), attachment == nil && volume.listed:
		next.unneededSince = cmp.Or(earlier.unneededSince, p.view.Now())
		return p.release(volume, next)
	}
	return next
}

// awaitAttacher looks after a volume that Pods need, and tells them why its driver has not attached it.
func (p *nodePlan) awaitAttacher(volume *nodeVolume) {
	if !volume.isCSI || volume.isUsable() {
		return
	}
	if volume.listed && !p.DisableReconcileSync {
		p.unlisted = append(p.unlisted, volume.uniqueName)
	}
	n, attachment := volume.need, volume.attachment
	var cause string
	switch {
	case attachment == nil:
		return
	case attachment.DeletionTimestamp != nil && attachment.Status.DetachError != nil:
		cause = "volume attachment is being deleted: " + attachment.Status.DetachError.Message
	case attachment.DeletionTimestamp != nil:
		if p.view.Reached(attachment.DeletionTimestamp.Add(attacherTimeout)) {
			cause = "volume attachment is being deleted"
		}
	case attachment.Status.AttachError != nil:
		cause = attachment.Status.AttachError.Message
	case p.view.Reached(attachment.CreationTimestamp.Add(attacherTimeout)):
		cause = fmt.Sprintf("timed out waiting for external-attacher of %s CSI driver to attach volume %s", n.Driver, n.Handle)
	}
	p.WaitFor(kinds.VolumeAttachments.Ref(attachment))
	if cause != "" {
		p.Events = append(p.Events, n.tell(attachFailed(n.Name, cause))...)
	}
}

// release takes the next step in detaching a volume that no Pod needs.
func (p *nodePlan) release(volume *nodeVolume, n note) note {
	force := ""
	if volume.inUse {
		force = p.reasonToForce(n.unneededSince)
	}
	switch {
	case volume.inUse && force == "":
		p.Why = fmt.Sprintf("it has not yet unmounted %s", volume.uniqueName)
	case volume.listed:
		p.unlisted = append(p.unlisted, volume.uniqueName)
		if force != "" {
			p.forced = append(p.forced, control.Warning("ForceDetachVolume",
				fmt.Sprintf("Detaching the volume %s, which the node has not unmounted, because %s", volume.uniqueName, force)))
		}
	default:
		return p.detach(volume, n)
	}
	return n
}

// reasonToForce returns why a volume may be taken from the node while that has it in use, or "".
func (p *nodePlan) reasonToForce(unneededSince time.Time) string {
	switch {
	case isOutOfService(p.node):
		return "the node is out of service"
	case !isReady(p.node) && !p.DisableForceDetachOnTimeout && p.view.Reached(unneededSince.Add(UnmountTimeout)):
		return fmt.Sprintf("the node is not ready, and no Pod has needed the volume for %v", UnmountTimeout)
	}
	return ""
}

// detach deletes the VolumeAttachment of a volume that is off volumesAttached. The check is for a node that has recovered
// from a failure, which the cache may not show yet.
func (p *nodePlan) detach(volume *nodeVolume, n note) note {
	if volume.attachment.DeletionTimestamp != nil {
		p.WaitFor(kinds.VolumeAttachments.Ref(volume.attachment))
		return note{}
	}
	p.Why = "it is done with a volume"
	p.Add(kinds.VolumeAttachments.Delete(volume.attachment).Provided(kinds.Nodes.Unchanged(p.node)))
	n.deleting = volume.attachment.UID
	return n
}
