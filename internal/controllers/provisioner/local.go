package provisioner

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	// eraseFinalizer keeps a PersistentVolume until its node has deleted the folder.
	eraseFinalizer = "setpoint.dev/erase-local-volume"
	// nodeAttribute, in a volume's source, names that node.
	nodeAttribute = "node"

	localClassName = "local"
)

// local makes a volume for the node that the scheduler has chosen. The node makes the folder on first use.
var local = backend{
	identity: control.Identity{
		Name: "local-provisioner", Component: "local-provisioner", FieldManager: "local-provisioner",
	},
	provisioner: "setpoint.dev/local", driver: volumestate.LocalDriver, nodeLabel: volumestate.LocalLabel,
	classCreatedAnnotation: "setpoint.dev/local-storage-class-offered",
	class:                  localClass, place: placeOnNode,
}

// Local returns the controllers of the volumes that are folders on a node.
func Local() []control.Runner {
	return append(local.runners(), eraser, eraseAnnotationCleaner, defaultClassSwitcher)
}

// localClass returns the StorageClass "local". It is the default unless another class is, not counting the simulated
// class of a cluster that has no simulated nodes left.
func localClass(v control.View) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: localClassName},
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
		AllowedTopologies: []corev1.TopologySelectorTerm{
			{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
					{Key: volumestate.LocalLabel, Values: []string{"true"}},
				},
			},
		},
	}
	other := volumestate.DefaultClass(kinds.StorageClasses.List(v, "", labels.Everything()))
	if other == nil || other.Provisioner == simulatedProvisioner && !hasNodes(v, simulatedLabel) {
		class.Annotations = map[string]string{volumestate.DefaultAnnotation: "true"}
	}
	return class
}

// defaultClassSwitcher makes the local class the default once the simulated nodes have left, whose class no Pod can
// use.
var defaultClassSwitcher = control.Controller[*storagev1.StorageClass]{
	Identity: local.identity,
	For:      kinds.StorageClasses,
	Uses:     []control.Access{kinds.StorageClasses.Read(control.Update), kinds.Nodes.Read()},
	When: func(class *storagev1.StorageClass) bool {
		return class.Provisioner == simulatedProvisioner && class.Annotations[volumestate.DefaultAnnotation] == "true"
	},
	Plan: func(v control.View, simulated *storagev1.StorageClass) (p control.Plan[*storagev1.StorageClass]) {
		successor, found := kinds.StorageClasses.Get(v, "", localClassName)
		if !found || successor.Provisioner != local.provisioner || hasNodes(v, simulatedLabel) ||
			!hasNodes(v, local.nodeLabel) {
			return p
		}
		setDefault := func(class *storagev1.StorageClass, value string) control.Write {
			return kinds.StorageClasses.Update(class, func(class *storagev1.StorageClass) {
				metav1.SetMetaDataAnnotation(&class.ObjectMeta, volumestate.DefaultAnnotation, value)
			})
		}
		p.Why = "the cluster has real nodes, and no simulated ones"
		if volumestate.DefaultClass(kinds.StorageClasses.List(v, "", labels.Everything())).Name == simulated.Name &&
			successor.Annotations[volumestate.DefaultAnnotation] != "true" {
			p.Add(setDefault(successor, "true"))
		} else {
			p.Add(setDefault(simulated, "false"))
		}
		return p
	},
}

func placeOnNode(
	v control.View, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass,
) (problem string) {
	node, found := kinds.Nodes.Get(v, "", claim.Annotations[volumehelper.AnnSelectedNode])
	switch {
	case !volumestate.WaitsForConsumer(class):
		return "its volumeBindingMode must be WaitForFirstConsumer"
	case !found || node.Labels[volumestate.LocalLabel] != "true":
		return "the chosen node does not run Setpoint's agent"
	case ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return "a folder cannot have the volumeMode Block"
	case claim.Spec.DataSourceRef != nil || claim.Spec.DataSource != nil:
		return "claim dataSource is not supported"
	case len(class.MountOptions)+len(class.Parameters) > 0:
		return "a folder takes no mountOptions and no parameters"
	}
	volume.Finalizers = []string{eraseFinalizer}
	volume.Spec.CSI.VolumeAttributes = map[string]string{
		nodeAttribute: node.Name, volumestate.FolderAttribute: node.Annotations[volumestate.FolderAnnotation],
	}
	volume.Spec.NodeAffinity = requireNodes(corev1.NodeSelectorTerm{
		MatchExpressions: []corev1.NodeSelectorRequirement{labelIn(corev1.LabelHostname, node.Labels[corev1.LabelHostname])},
	})
	return ""
}
