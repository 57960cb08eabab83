package provisioner

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

func awaitsErasure(volume *corev1.PersistentVolume) bool {
	return volume.DeletionTimestamp != nil && slices.Contains(volume.Finalizers, eraseFinalizer) &&
		volume.Status.Phase != corev1.VolumeBound && volume.Spec.CSI != nil
}

// eraser removes eraseFinalizer from a deleted volume. If the reclaim policy is Delete, it first asks the node to erase
// the folder, and waits for the answer.
var eraser = control.Controller[*corev1.PersistentVolume]{
	Identity: local.identity,
	For:      kinds.PersistentVolumes,
	Uses:     []control.Access{kinds.PersistentVolumes.Read(control.Patch), kinds.Nodes.Read(control.Update)},
	When:     awaitsErasure,
	Plan: func(v control.View, volume *corev1.PersistentVolume) (p control.Plan[*corev1.PersistentVolume]) {
		annotation := volumestate.ErasePrefix + volume.Spec.CSI.VolumeHandle
		node, found := kinds.Nodes.Get(v, "", volume.Spec.CSI.VolumeAttributes[nodeAttribute])
		if !found || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete ||
			node.Annotations[annotation] == volumestate.EraseDone {
			p.Why = "nothing is left to erase"
			p.Add(kinds.PersistentVolumes.RemoveFinalizer(volume, eraseFinalizer))
			return p
		}
		p.Why = "its node has yet to erase its folder"
		p.WaitFor(kinds.Nodes.Ref(node))
		if node.Annotations[annotation] == "" {
			p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotation, volumestate.EraseWanted)
			}))
		}
		return p
	},
}

var erasedByHandle = kinds.PersistentVolumes.Index(func(volume *corev1.PersistentVolume) []string {
	if !awaitsErasure(volume) {
		return nil
	}
	return []string{volume.Spec.CSI.VolumeHandle}
})

// eraseAnnotationCleaner removes a Node's answers to erase requests once their volumes no longer wait for them.
var eraseAnnotationCleaner = control.Controller[*corev1.Node]{
	Identity: local.identity,
	For:      kinds.Nodes,
	Uses:     []control.Access{kinds.PersistentVolumes.Read(), kinds.Nodes.Read(control.Update)},
	When:     func(node *corev1.Node) bool { return node.Labels[volumestate.LocalLabel] == "true" },
	Plan: func(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
		kept := maps.Clone(node.Annotations)
		maps.DeleteFunc(kept, func(key, value string) bool {
			handle, isErase := strings.CutPrefix(key, volumestate.ErasePrefix)
			return isErase && value == volumestate.EraseDone && len(erasedByHandle.Get(v, handle)) == 0
		})
		if len(kept) < len(node.Annotations) {
			p.Why = "the volumes that it has erased are gone"
			p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) { node.Annotations = kept }))
		}
		return p
	},
}
