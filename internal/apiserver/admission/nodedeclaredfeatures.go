package admission

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-helpers/nodedeclaredfeatures"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// nodeDeclaredFeatureValidator refuses a change to a bound Pod that needs a feature which its node does not declare.
func nodeDeclaredFeatureValidator(env *Env) plugin {
	if !env.Features.Enabled(features.NodeDeclaredFeatures) {
		return plugin{}
	}
	framework, current := nodedeclaredfeatures.DefaultFramework, version.MustParse(env.Features.Version())
	return plugin{validate: func(_ context.Context, r request) error {
		pod, old, ok := updated[*corev1.Pod](r, "", "resize")
		if !ok || pod.Spec.NodeName == "" || objectwalk.Equal(&pod.Spec, &old.Spec) {
			return nil
		}
		needed, err := framework.InferForPodUpdate(&nodedeclaredfeatures.PodInfo{Spec: &old.Spec, Status: &old.Status},
			&nodedeclaredfeatures.PodInfo{Spec: &pod.Spec, Status: &pod.Status}, current)
		if err != nil || needed.IsEmpty() {
			return err
		}
		node, err := nodeOf(env, r, pod)
		if err != nil {
			return err
		}
		match, err := framework.MatchNode(needed, node)
		if err != nil || match.IsMatch {
			return err
		}
		return r.forbid("pod update requires features %s which are not available on node %q",
			strings.Join(match.UnsatisfiedRequirements, ", "), node.Name)
	}}
}

func nodeOf(env *Env, r request, pod *corev1.Pod) (*corev1.Node, error) {
	node, found := registry.Get[*corev1.Node](env.Cache, "", pod.Spec.NodeName)
	if !found {
		return nil, r.forbid("node %q not found", pod.Spec.NodeName)
	}
	return node, nil
}
