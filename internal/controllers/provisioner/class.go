package provisioner

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// classCreator makes the class once, when the cluster first has a node that can use it.
func (b backend) classCreator() control.Runner {
	return control.Controller[*corev1.Namespace]{
		Identity: b.identity,
		For:      kinds.Namespaces,
		Uses: []control.Access{
			kinds.Namespaces.Read(control.Update), kinds.Nodes.Read(), kinds.StorageClasses.Read(control.Create),
		},
		When: func(namespace *corev1.Namespace) bool {
			return namespace.Name == metav1.NamespaceSystem &&
				!metav1.HasAnnotation(namespace.ObjectMeta, b.classCreatedAnnotation)
		},
		Plan: b.planClass,
	}
}

func (b backend) planClass(v control.View, kubeSystem *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
	if !hasNodes(v, b.nodeLabel) {
		return p
	}
	if class := b.class(v); class != nil {
		if _, exists := kinds.StorageClasses.Get(v, "", class.Name); !exists {
			class.Provisioner = b.provisioner
			p.Why = "the nodes have no StorageClass"
			p.Add(kinds.StorageClasses.Create(class))
			return p
		}
	}
	p.Add(kinds.Namespaces.Update(kubeSystem, func(ns *corev1.Namespace) {
		metav1.SetMetaDataAnnotation(&ns.ObjectMeta, b.classCreatedAnnotation, "true")
	}))
	return p
}
