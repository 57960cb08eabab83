package provisioner

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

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
	if problem := checkDataSource(v, claim); problem != "" {
		return problem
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

// checkDataSource returns why a claim's volume cannot be filled from its data source, or "" if it can or has none.
// A simulated volume holds no data, so nothing is copied. But a claim that a real driver would leave Pending must not
// become Bound here.
func checkDataSource(v control.View, claim *corev1.PersistentVolumeClaim) (problem string) {
	ref := claim.Spec.DataSourceRef // the API server copies dataSource to it
	if ref == nil {
		return ""
	}
	kind := schema.GroupKind{Group: ptr.Deref(ref.APIGroup, ""), Kind: ref.Kind}
	if kind != kinds.PersistentVolumeClaims.GroupVersionKind().GroupKind() {
		return fmt.Sprintf("a dataSource of kind %s is not supported, only a PersistentVolumeClaim", kind)
	}
	source, found := kinds.PersistentVolumeClaims.Get(v, claim.Namespace, ref.Name)
	switch {
	case !found:
		problem = "does not exist"
	case source.DeletionTimestamp != nil:
		problem = "is being deleted"
	case source.Status.Phase != corev1.ClaimBound:
		problem = "is not Bound"
	case source.Status.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) > 0:
		problem = fmt.Sprintf("has %s, which is more than the clone requests", source.Status.Capacity.Storage())
	default:
		return ""
	}
	return fmt.Sprintf("its dataSource, the PersistentVolumeClaim %q, %s", ref.Name, problem)
}
