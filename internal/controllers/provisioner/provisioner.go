// Package provisioner implements Setpoint's two dynamic provisioners: one for folders on the nodes of its own agent,
// and one for volumes without data on simulated nodes. Each creates its StorageClass once, and creates, expands and
// deletes PersistentVolumes for PersistentVolumeClaims.
package provisioner

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A backend is what differs between the two provisioners.
type backend struct {
	identity control.Identity
	// provisioner is its name in a StorageClass. driver is its CSI driver name, in which a slash is not allowed.
	provisioner, driver string
	// nodeLabel is "true" on the nodes that can use its volumes.
	nodeLabel string
	// classCreatedAnnotation is set on the namespace kube-system. It records across restarts that the StorageClass was
	// created or was not needed. From then on the class is the user's to change or delete.
	classCreatedAnnotation string
	// class returns the StorageClass to create, or nil if none is needed.
	class func(control.View) *storagev1.StorageClass
	// place sets the node affinity and attributes of a new volume, or returns why it cannot be provisioned.
	place func(control.View, *corev1.PersistentVolume, *corev1.PersistentVolumeClaim,
		*storagev1.StorageClass) (problem string)
}

func (b backend) runners() []control.Runner {
	return []control.Runner{b.classCreator(), b.claims(), b.volumes()}
}

func hasNodes(v control.View, label string) bool {
	return len(kinds.Nodes.List(v, "", labels.SelectorFromSet(labels.Set{label: "true"}))) > 0
}
