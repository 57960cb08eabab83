package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// podTopologyLabels gives a Pod the zone and region of its node as soon as it has one, for the downward API to show.
func podTopologyLabels(env *Env) plugin {
	if !env.Features.Enabled(features.PodTopologyLabelsAdmission) {
		return plugin{}
	}
	copyLabels := func(to *metav1.ObjectMeta, nodeName string) {
		node, found := registry.Get[*corev1.Node](env.Cache, "", nodeName)
		if !found {
			return
		}
		for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
			if value, labelled := node.Labels[key]; labelled {
				metav1.SetMetaDataLabel(to, key, value)
			}
		}
	}
	return plugin{mutate: func(_ context.Context, r request) error {
		if binding, ok := r.GetObject().(*corev1.Binding); ok && r.GetSubresource() == "binding" {
			copyLabels(&binding.ObjectMeta, binding.Target.Name) // and the server copies those to the Pod
		} else if pod, ok := created[*corev1.Pod](r); ok && pod.Spec.NodeName != "" {
			copyLabels(&pod.ObjectMeta, pod.Spec.NodeName)
		}
		return nil
	}}
}
