package serviceaccount

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	// rootCAName is the ConfigMap that admission mounts into Pods beside their token.
	rootCAName = "kube-root-ca.crt"

	descriptionKey    = "kubernetes.io/description"
	rootCADescription = "Contains a CA bundle that can be used to verify the kube-apiserver when using internal endpoints such as " +
		"the internal service IP or kubernetes.default.svc. No other usage is guaranteed across distributions of Kubernetes clusters."
)

// RootCAPublisher returns the controller that keeps rootCA, in PEM, in a ConfigMap in every active namespace.
func RootCAPublisher(rootCA []byte) control.Controller[*corev1.Namespace] {
	data := map[string]string{corev1.ServiceAccountRootCAKey: string(rootCA)}
	fill := func(published *corev1.ConfigMap) {
		published.Data = data
		metav1.SetMetaDataAnnotation(&published.ObjectMeta, descriptionKey, rootCADescription)
	}
	return control.Controller[*corev1.Namespace]{
		Identity: control.Identity{Name: "root-ca-cert-publisher", Component: "root-ca-cert-publisher"},
		For:      kinds.Namespaces,
		Uses:     []control.Access{kinds.ConfigMaps.Read(control.Create, control.Update)},
		When:     active,
		Plan: func(v control.View, ns *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
			switch published, exists := kinds.ConfigMaps.Get(v, ns.Name, rootCAName); {
			case !exists:
				published = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: rootCAName}}
				fill(published)
				p.Add(kinds.ConfigMaps.Create(published))
				p.Why = "the ConfigMap " + rootCAName + " is missing"
			case !maps.Equal(published.Data, data) && ptr.Deref(published.Immutable, false):
				p.WaitFor(kinds.ConfigMaps.Ref(published))
				p.Why = "the ConfigMap " + rootCAName + " has other contents and is immutable: delete it"
				p.Warn("RootCAImmutable", p.Why)
			case !maps.Equal(published.Data, data) || published.Annotations[descriptionKey] == "":
				p.Add(kinds.ConfigMaps.Update(published, fill))
				p.Why = "the ConfigMap " + rootCAName + " has other contents"
			}
			return p
		},
	}
}
