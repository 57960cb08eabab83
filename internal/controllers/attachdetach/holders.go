package attachdetach

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

var nodesByVolume = nodeLists.Index(func(node *corev1.Node) (names []string) {
	for _, attached := range node.Status.VolumesAttached {
		names = append(names, string(attached.Name))
	}
	return names
})

// holders tells one plan which nodes have a volume, or may have it: a VolumeAttachment counts from its creation until it
// is gone, whatever its status says.
type holders struct {
	view  control.View
	needs map[place]*need
	nodes map[corev1.UniqueVolumeName][]string

	// The VolumeAttachments are read only once a plan has something to attach.
	haveRead bool
	// unidentified are those whose PersistentVolume is gone.
	unidentified []*storagev1.VolumeAttachment
}

func newHolders(v control.View, d demand) *holders {
	return &holders{view: v, needs: d.byPlace, nodes: map[corev1.UniqueVolumeName][]string{}}
}

func (h *holders) add(volume corev1.UniqueVolumeName, node string) {
	h.nodes[volume] = append(h.nodes[volume], node)
}

func (h *holders) readAttachments() {
	storage := kinds.Storage(h.view)
	for _, attachment := range attachmentNames.List(h.view, "", labels.Everything()) {
		if volume := storage.Attached(attachment); volume != nil {
			h.add(volume.UniqueName, attachment.Spec.NodeName)
		} else {
			h.unidentified = append(h.unidentified, attachment)
		}
	}
	h.haveRead = true
}

// others returns the nodes that must give up the volume before the need can be met.
func (h *holders) others(n *need) []string {
	if !n.Exclusive {
		return nil
	}
	if !h.haveRead {
		h.readAttachments()
	}
	all := slices.Clone(h.nodes[n.UniqueName])
	for _, attachment := range h.unidentified {
		if node := attachment.Spec.NodeName; attachment.Name == n.AttachmentName(node) {
			all = append(all, node)
		}
	}
	for _, node := range nodesByVolume.Get(h.view, string(n.UniqueName)) {
		all = append(all, node.Name)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(node string) bool { return node == n.node })
}

// refuse returns the events for Pods whose volume is on other nodes. They name no Pod of another namespace.
func (h *holders) refuse(n *need, others []string) (events []control.Event) {
	var users []*corev1.Pod
	for _, node := range others {
		if other := h.needs[place{n.UniqueName, node}]; other != nil {
			users = append(users, other.pods...)
		}
	}
	for _, pod := range n.pods {
		message := fmt.Sprintf("Multi-Attach error for volume %q Volume is already %s", n.Name, describeUse(users, pod.Namespace))
		events = append(events, about(pod, control.Warning(failedAttachVolume, message)))
	}
	return events
}

func describeUse(users []*corev1.Pod, namespace string) string {
	var names, parts []string
	for _, user := range users {
		if user.Namespace == namespace {
			names = append(names, user.Name)
		}
	}
	if len(names) > 0 {
		parts = append(parts, "pod(s) "+strings.Join(names, ", "))
	}
	if foreign := len(users) - len(names); foreign > 0 {
		parts = append(parts, fmt.Sprintf("%d pod(s) in different namespaces", foreign))
	}
	if len(parts) == 0 {
		return "exclusively attached to one node and can't be attached to another"
	}
	return "used by " + strings.Join(parts, " and ")
}
