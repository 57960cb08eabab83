package explain

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/attachdetach"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

func (a *analysis) storage() volumestate.Storage {
	return volumestate.Storage{
		Claim: func(namespace, name string) (*corev1.PersistentVolumeClaim, bool) {
			claim, known := get(a, kinds.PersistentVolumeClaims, namespace, name)
			return claim, known == present
		},
		Volume: func(name string) (*corev1.PersistentVolume, bool) {
			volume, known := get(a, kinds.PersistentVolumes, "", name)
			return volume, known == present
		},
		Driver: func(name string) (*storagev1.CSIDriver, bool) {
			driver, known := get(a, kinds.CSIDrivers, "", name)
			return driver, known == present
		},
	}
}

// unattachedVolumes reports whether a Pod waits for a volume to be attached to its node. A user who may not read nodes
// and volumes is left with the Pod's Events.
func (a *analysis) unattachedVolumes(f *Finding, pod *corev1.Pod, since time.Time) bool {
	if conditionOf(pod, corev1.PodReadyToStartContainers).Status == corev1.ConditionTrue {
		return false
	}
	failedReads := a.failedReads
	for _, volume := range a.attachablesOf(pod) {
		node, known := get(a, kinds.Nodes, "", pod.Spec.NodeName)
		if known != present || !volumestate.Managed(node) || volumestate.IsAttached(node, volume.UniqueName) {
			continue
		}
		attachment, known := get(a, kinds.VolumeAttachments, "", volume.AttachmentName(node.Name))
		holder := ""
		if known == absent && volume.Exclusive {
			holder = a.holderOf(volume)
		}
		switch {
		case a.failedReads > failedReads:
			return false
		case known == present:
			a.unansweredAttachment(f, volume, attachment)
		case holder != "":
			a.heldElsewhere(f, volume, holder, since)
		default:
			f.Summary = fmt.Sprintf("nothing has begun to attach its volume %s", volume.Name)
			a.setCauseAfter(f, IdleController, since, shortGrace, "Check that the controller attachdetach runs, and read its log.")
		}
		f.setSummary("Pending on %s: %s", node.Name, f.Summary)
		return true
	}
	return false
}

func (a *analysis) attachablesOf(pod *corev1.Pod) (volumes []*volumestate.Attachable) {
	for _, volume := range pod.Spec.Volumes {
		if !volumestate.IsMounted(pod, volume.Name) {
			continue
		}
		if attachable, _ := a.storage().Attachable(pod, &volume); attachable != nil { // an Event has the error
			volumes = append(volumes, attachable)
		}
	}
	return volumes
}

func (a *analysis) unansweredAttachment(f *Finding, volume *volumestate.Attachable, attachment *storagev1.VolumeAttachment) {
	since, patience := attachment.CreationTimestamp.Time, longGrace
	verb, failure := "attach", attachment.Status.AttachError
	if attachment.DeletionTimestamp != nil {
		since, verb, failure = attachment.DeletionTimestamp.Time, "detach", attachment.Status.DetachError
	}
	advice := fmt.Sprintf("Check that the attacher of the CSI driver %s runs, and read its log.", volume.Driver)
	switch {
	case failure != nil:
		f.setSummary("%s cannot %s its volume %s: %s", volume.Driver, verb, volume.Name, failure.Message)
		patience = shortGrace
	case attachment.Status.Attached && attachment.DeletionTimestamp == nil:
		f.setSummary("its volume %s is attached, but the node has not been told", volume.Name)
		advice = "Check that the controller attachdetach runs, and read its log."
	default:
		f.setSummary("%s has yet to %s its volume %s", volume.Driver, verb, volume.Name)
	}
	a.setCauseAfter(f, UnattachedVolume, since, patience, advice)
}

// holderOf returns a node to which the volume is attached, or "".
func (a *analysis) holderOf(volume *volumestate.Attachable) string {
	if !volume.IsCSI() {
		nodes, _ := list(a, kinds.Nodes, "", labels.Everything())
		for _, node := range nodes {
			if volumestate.IsAttached(node, volume.UniqueName) {
				return node.Name
			}
		}
		return ""
	}
	attachments, _ := list(a, kinds.VolumeAttachments, "", labels.Everything())
	for _, attachment := range attachments {
		if attachment.Name == volume.AttachmentName(attachment.Spec.NodeName) {
			return attachment.Spec.NodeName
		}
	}
	return ""
}

// heldElsewhere says what keeps a volume on another node.
func (a *analysis) heldElsewhere(f *Finding, volume *volumestate.Attachable, holder string, since time.Time) {
	f.setSummary("its volume %s serves one node at a time, and is attached to %s", volume.Name, holder)
	pods, _ := list(a, kinds.Pods, f.Namespace, labels.Everything())
	isSame := func(other *volumestate.Attachable) bool { return other.UniqueName == volume.UniqueName }
	user := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == holder && volumestate.NeedsVolumes(pod) && slices.ContainsFunc(a.attachablesOf(pod), isSame)
	})
	if user >= 0 {
		f.Summary += " for the Pod " + pods[user].Name
	}
	switch node, known := get(a, kinds.Nodes, "", holder); {
	case known == absent:
		f.Summary += ", which no longer exists"
		f.setCause(MultiAttach, since, fmt.Sprintf("It is detached %s after its last Pod there has gone. If that machine "+
			"is off, you can delete the VolumeAttachment %s.", span(attachdetach.UnmountTimeout), volume.AttachmentName(holder)))
	case known == present && nodeReadiness(node).Status != corev1.ConditionTrue:
		f.Summary += "; that node is not ready"
		f.setCause(MultiAttach, since, fmt.Sprintf("Once you are sure that %[1]s is off, release its volumes: "+
			"kubectl taint node %[1]s %s=nodeshutdown:NoExecute", holder, corev1.TaintNodeOutOfService))
	case user >= 0 && pods[user].DeletionTimestamp == nil:
		f.setCause(MultiAttach, since, "Keep the Pods on one node, give each its own claim, or use ReadWriteMany. "+
			"A Deployment with such a volume needs the strategy Recreate.")
	default:
		a.setCauseAfter(f, MultiAttach, since, longGrace,
			fmt.Sprintf("See what still uses the volume on %s, and read the logs of its kubelet and of the volume's driver.", holder))
	}
}
