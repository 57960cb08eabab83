package autoscaler

import (
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
)

// scaledToZero reports whether a target with no replicas is the autoscaler's doing. One that a person has scaled to
// zero is paused, and stays there.
func scaledToZero(hpa autoscaler) bool {
	return slices.ContainsFunc(hpa.Status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool {
		return c.Type == autoscalingv2.ScaledToZero && c.Status == corev1.ConditionTrue
	})
}

// trackScaledToZero maintains the condition ScaledToZero. It is stored before the target goes to zero, and withdrawn only
// once the target is seen with replicas again. Otherwise one lost write would leave the target paused for ever.
func (r *reconciler) trackScaledToZero(current, desired int32) {
	switch {
	case current == 0:
	case desired == 0:
		r.set(autoscalingv2.ScaledToZero, corev1.ConditionTrue, "ScaledToZero", "the metrics call for no replicas")
		r.awaitsCondition = !scaledToZero(r.hpa)
	case scaledToZero(r.hpa), desired != current && r.features.Enabled(features.HPAScaleToZero):
		r.set(autoscalingv2.ScaledToZero, corev1.ConditionFalse, "NotScaledToZero", "the target has replicas")
	}
}
