package attachdetach

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// anyNode is a value of podsByNode under which it has all its Pods. No node can have that name.
const anyNode = "*"

// podsByNode has the Pods that may need a volume attached. Their volumes never change, so only their arrival in the
// index and their leaving it matter.
var podsByNode = kinds.Pods.Only(func(_, _ *corev1.Pod) bool { return false }).Index(func(pod *corev1.Pod) []string {
	for i := range pod.Spec.Volumes {
		if volumestate.MayAttach(&pod.Spec.Volumes[i]) && volumestate.NeedsVolumes(pod) {
			return []string{pod.Spec.NodeName, anyNode}
		}
	}
	return nil
})

// A need is a volume that Pods need on one node.
type need struct {
	*volumestate.Attachable
	node string
	pods []*corev1.Pod
}

// A place is one volume on one node.
type place struct {
	volume corev1.UniqueVolumeName
	node   string
}

// A demand is what some Pods need.
type demand struct {
	// needs are in the order of the Pods.
	needs   []*need
	byPlace map[place]*need
	// lost names the PersistentVolumes of claims that no longer lead to them. The Pods may still have those mounted.
	lost []string
	// refusals are events about the volumes that cannot be attached.
	refusals []control.Event
}

func demandOf(v control.View, pods []*corev1.Pod) (d demand) {
	storage := kinds.Storage(v)
	d.byPlace = map[place]*need{}
	for _, pod := range pods {
		for i := range pod.Spec.Volumes {
			volume := &pod.Spec.Volumes[i]
			switch a, err := storage.Attachable(pod, volume); {
			case errors.Is(err, volumestate.ErrUnbound):
				if claim, found := storage.Claim(pod.Namespace, volumestate.ClaimName(pod, volume)); found {
					d.lost = append(d.lost, claim.Spec.VolumeName)
				}
			case err != nil:
				d.refusals = append(d.refusals, about(pod, attachFailed(volume.Name, err.Error())))
			case a != nil:
				at := place{a.UniqueName, pod.Spec.NodeName}
				if d.byPlace[at] == nil {
					d.byPlace[at] = &need{Attachable: a, node: at.node}
					d.needs = append(d.needs, d.byPlace[at])
				}
				if n := d.byPlace[at]; !slices.Contains(n.pods, pod) {
					n.pods = append(n.pods, pod)
				}
			}
		}
	}
	return d
}

func (d demand) hasLost(attachment *storagev1.VolumeAttachment) bool {
	name := ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")
	return name != "" && slices.Contains(d.lost, name)
}

// tell returns the event once for each of the Pods.
func (n *need) tell(event control.Event) (events []control.Event) {
	for _, pod := range n.pods {
		events = append(events, about(pod, event))
	}
	return events
}

func about(pod *corev1.Pod, event control.Event) control.Event {
	event.About = kinds.Pods.Ref(pod)
	return event
}

const failedAttachVolume = "FailedAttachVolume"

func attachFailed(volume, cause string) control.Event {
	return control.Warning(failedAttachVolume, fmt.Sprintf("AttachVolume.Attach failed for volume %q : %s", volume, cause))
}

func attachSucceeded(volume string) control.Event {
	return control.Normal("SuccessfulAttachVolume", fmt.Sprintf("AttachVolume.Attach succeeded for volume %q ", volume))
}
