package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// taintNodesByCondition keeps Pods off a new node until a controller has seen that it is ready.
func taintNodesByCondition(*Env) plugin {
	return plugin{mutate: func(_ context.Context, r request) error {
		notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
		node, ok := created[*corev1.Node](r)
		if ok && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&notReady) }) {
			node.Spec.Taints = append(node.Spec.Taints, notReady)
		}
		return nil
	}}
}
