package simulated

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// attacher stands in for the attacher of every CSI driver, as far as simulated nodes are concerned. Like a cloud, it also
// serves a node that is silent.
var attacher = control.Controller[*storagev1.VolumeAttachment]{
	Identity: identity("simulated-attacher"),
	For:      kinds.VolumeAttachments,
	Uses:     []control.Access{kinds.Nodes.Read()},
	When: func(attachment *storagev1.VolumeAttachment) bool {
		return !attachment.Status.Attached && attachment.Status.AttachError == nil && attachment.DeletionTimestamp == nil
	},
	Plan: func(v control.View, attachment *storagev1.VolumeAttachment) (p control.Plan[*storagev1.VolumeAttachment]) {
		if node, found := kinds.Nodes.Get(v, "", attachment.Spec.NodeName); found && IsSimulated(node) {
			p.Why = "its node is simulated"
			p.Status = &storagev1.VolumeAttachment{Status: storagev1.VolumeAttachmentStatus{Attached: true}}
		}
		return p
	},
}

// mountTimeout is how long a kubelet waits for a Pod's volumes before it says so.
const mountTimeout = 2 * time.Minute

// hasAttachedVolumes reports whether one version of the Node lists each of the Pod's volumes both as attached and as in
// use. From that version on, none of them can be detached.
func (s *simulation) hasAttachedVolumes() bool {
	var unattached []string
	for i := range s.pod.Spec.Volumes {
		volume := &s.pod.Spec.Volumes[i]
		a, err := attachableMount(s.view, s.pod, volume)
		if errors.Is(err, volumestate.ErrUnbound) || a != nil &&
			(!volumestate.IsAttached(s.node.Node, a.UniqueName) || !volumestate.IsInUse(s.node.Node, a.UniqueName)) {
			unattached = append(unattached, volume.Name)
		}
	}
	if len(unattached) > 0 && s.pod.Status.StartTime != nil && s.view.Reached(s.pod.Status.StartTime.Add(mountTimeout)) {
		s.waitFor(control.Warning("FailedMount", fmt.Sprintf(
			"Unable to attach or mount volumes: unattached volumes=%v: timed out waiting for the condition", unattached)))
	}
	return len(unattached) == 0
}

func attachableMount(v control.View, pod *corev1.Pod, volume *corev1.Volume) (*volumestate.Attachable, error) {
	if !volumestate.MayAttach(volume) || !volumestate.IsMounted(pod, volume.Name) {
		return nil, nil
	}
	return kinds.Storage(v).Attachable(pod, volume)
}

// reportVolumesInUse returns the update of a node's volumesInUse, if one is due. It belongs in the reconcile that starts
// the node's Pods, so that no Pod starts on the strength of an entry that is being removed.
func reportVolumesInUse(v control.View, node *corev1.Node, pods []*corev1.Pod) []control.Write {
	var inUse []corev1.UniqueVolumeName
	for _, pod := range pods {
		for i := 0; i < len(pod.Spec.Volumes) && !podstate.Finished(pod); i++ {
			a, err := attachableMount(v, pod, &pod.Spec.Volumes[i])
			if a != nil {
				inUse = append(inUse, a.UniqueName)
			} else if _, mounted := podstatus.SandboxReadySince(pod); mounted && errors.Is(err, volumestate.ErrUnbound) {
				inUse = append(inUse, node.Status.VolumesInUse...) // any of them may be the one that the claim has lost
			}
		}
	}
	slices.Sort(inUse)
	inUse = slices.Compact(inUse)
	if slices.Equal(inUse, node.Status.VolumesInUse) {
		return nil
	}
	return []control.Write{
		kinds.Nodes.UpdateSubresource(node, "status", func(node *corev1.Node) { node.Status.VolumesInUse = inUse }),
	}
}
