// Package provisioner stands in for a storage system on simulated nodes. It decides when their default
// StorageClass is made, and which volumes are made, grown and deleted. The volumes hold no data.
package provisioner

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/kinds"
	"github.com/setpoint/setpoint/internal/volumestate"
)

const (
	// provisionerName is how a StorageClass asks for this package.
	provisionerName = "setpoint.dev/simulated"
	// driverName is the same in a volume's source, where a slash is not allowed.
	driverName = "simulated.setpoint.dev"
	// simulatedLabel is "true" on the nodes that can use the volumes.
	simulatedLabel = "setpoint.dev/simulated"

	className = "standard"
	// offered is an annotation on the namespace kube-system. It records, beyond a restart, that the
	// class was made or was not needed. From then on the class is the user's to change or delete.
	offered = "setpoint.dev/default-storage-class-offered"
)

var identity = control.Identity{Name: "simulated-provisioner", Component: "simulated-provisioner", FieldManager: "simulated-provisioner"}

// DefaultClass makes the class "standard" once, when the cluster first has a simulated node.
var DefaultClass = control.Controller[*corev1.Namespace]{
	Identity: identity,
	For:      kinds.Namespaces,
	Uses:     []control.Access{kinds.Namespaces.Read(control.Update), kinds.Nodes.Read(), kinds.StorageClasses.Read(control.Create)},
	When: func(namespace *corev1.Namespace) bool {
		return namespace.Name == metav1.NamespaceSystem && !metav1.HasAnnotation(namespace.ObjectMeta, offered)
	},
	Plan: planClass,
}

func planClass(v control.View, system *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
	if len(kinds.Nodes.List(v, "", labels.SelectorFromSet(labels.Set{simulatedLabel: "true"}))) == 0 {
		return p
	}
	_, exists := kinds.StorageClasses.Get(v, "", className)
	if exists || volumestate.DefaultClass(kinds.StorageClasses.List(v, "", labels.Everything())) != nil {
		p.Add(kinds.Namespaces.Update(system, func(system *corev1.Namespace) { metav1.SetMetaDataAnnotation(&system.ObjectMeta, offered, "true") }))
		return p
	}
	p.Why = "the simulated nodes have no default StorageClass"
	p.Add(kinds.StorageClasses.Create(&storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: className, Annotations: map[string]string{volumestate.DefaultAnnotation: "true"}},
		Provisioner: provisionerName,
		// `helm install --wait` waits for every claim to be bound, also for one that no Pod uses.
		VolumeBindingMode:    new(storagev1.VolumeBindingImmediate),
		AllowVolumeExpansion: new(true),
	}))
	return p
}
