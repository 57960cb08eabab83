package provisioner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	simulatedProvisioner = "setpoint.dev/simulated"
	simulatedLabel       = "setpoint.dev/simulated"
)

// Simulated returns the controllers that stand in for a storage system on simulated nodes.
func Simulated() []control.Runner {
	return backend{
		identity: control.Identity{
			Name: "simulated-provisioner", Component: "simulated-provisioner", FieldManager: "simulated-provisioner",
		},
		provisioner: simulatedProvisioner, driver: "simulated.setpoint.dev", nodeLabel: simulatedLabel,
		classCreatedAnnotation: "setpoint.dev/default-storage-class-offered",
		class:                  standardClass, place: placeInZone,
	}.runners()
}

func standardClass(v control.View) *storagev1.StorageClass {
	if volumestate.DefaultClass(kinds.StorageClasses.List(v, "", labels.Everything())) != nil {
		return nil
	}
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name: "standard", Annotations: map[string]string{volumestate.DefaultAnnotation: "true"},
		},
		// `helm install --wait` waits for every claim to be bound, also for one that no Pod uses.
		VolumeBindingMode:    new(storagev1.VolumeBindingImmediate),
		AllowVolumeExpansion: new(true),
	}
}

// placeInZone selects the simulated nodes that the class allows. Like a cloud's disk, a volume that is made
// for a node stays in that node's zone.
func placeInZone(
	v control.View, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass,
) (problem string) {
	if !hasNodes(v, simulatedLabel) && len(kinds.Nodes.List(v, "", labels.Everything())) > 0 {
		return "its volumes hold no data and are only for simulated nodes, which this cluster does not have"
	}
	always := []corev1.NodeSelectorRequirement{labelIn(simulatedLabel, "true")}
	if node, found := kinds.Nodes.Get(v, "", claim.Annotations[volumehelper.AnnSelectedNode]); found &&
		node.Labels[corev1.LabelTopologyZone] != "" {
		always = append(always, labelIn(corev1.LabelTopologyZone, node.Labels[corev1.LabelTopologyZone]))
	}
	var terms []corev1.NodeSelectorTerm
	for _, allowed := range class.AllowedTopologies {
		requirements := slices.Clone(always)
		for _, label := range allowed.MatchLabelExpressions {
			requirements = append(requirements, labelIn(label.Key, label.Values...))
		}
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: requirements})
	}
	if terms == nil {
		terms = []corev1.NodeSelectorTerm{{MatchExpressions: always}}
	}
	volume.Spec.NodeAffinity = requireNodes(terms...)
	return ""
}
