package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const tolerationSeconds = 300

// defaultTolerationSeconds lets a Pod stay five minutes on a failed node, unless it says otherwise.
func defaultTolerationSeconds(*Env) plugin {
	return plugin{mutate: func(_ context.Context, r request) error {
		pod, ok := written[*corev1.Pod](r, "")
		if !ok {
			return nil
		}
		for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
			if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
				return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
			}) {
				pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
					Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute,
					TolerationSeconds: ptr.To[int64](tolerationSeconds),
				})
			}
		}
		return nil
	}}
}
