// Package provisioner makes volumes for claims: folders on the nodes of Setpoint's agent, and volumes without data for
// simulated nodes. It decides when the StorageClass of each sort is made, and which volumes are made, grown and deleted.
package provisioner

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A system is one sort of storage.
type system struct {
	identity control.Identity
	// provisioner is how a StorageClass asks for it, and driver the same in a volume's source, where a slash is not allowed.
	provisioner, driver string
	// nodeLabel is "true" on the nodes that can use its volumes.
	nodeLabel string
	// offered is an annotation on the namespace kube-system. It records, beyond a restart, that the
	// class was made or was not needed. From then on the class is the user's to change or delete.
	offered string
	// class returns the one to make, or nil if none is needed.
	class func(control.View) *storagev1.StorageClass
	// place completes a new volume with where it is, or says why there can be none.
	place func(control.View, *corev1.PersistentVolume, *corev1.PersistentVolumeClaim, *storagev1.StorageClass) (refusal string)
}

func (s system) runners() []control.Runner {
	return []control.Runner{s.offer(), s.claims(), s.volumes()}
}

func hasNodes(v control.View, label string) bool {
	return len(kinds.Nodes.List(v, "", labels.SelectorFromSet(labels.Set{label: "true"}))) > 0
}

// offer makes the class once, when the cluster first has a node that can use it.
func (s system) offer() control.Runner {
	return control.Controller[*corev1.Namespace]{
		Identity: s.identity,
		For:      kinds.Namespaces,
		Uses:     []control.Access{kinds.Namespaces.Read(control.Update), kinds.Nodes.Read(), kinds.StorageClasses.Read(control.Create)},
		When: func(namespace *corev1.Namespace) bool {
			return namespace.Name == metav1.NamespaceSystem && !metav1.HasAnnotation(namespace.ObjectMeta, s.offered)
		},
		Plan: s.planClass,
	}
}

func (s system) planClass(v control.View, kubeSystem *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
	if !hasNodes(v, s.nodeLabel) {
		return p
	}
	if class := s.class(v); class != nil {
		if _, exists := kinds.StorageClasses.Get(v, "", class.Name); !exists {
			class.Provisioner = s.provisioner
			p.Why = "the nodes have no StorageClass"
			p.Add(kinds.StorageClasses.Create(class))
			return p
		}
	}
	p.Add(kinds.Namespaces.Update(kubeSystem, func(ns *corev1.Namespace) { metav1.SetMetaDataAnnotation(&ns.ObjectMeta, s.offered, "true") }))
	return p
}
