package disruption

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// StaleTargets sets the DisruptionTarget condition to False on a Pod that was not deleted after all. Otherwise a Job
// would take that Pod's next failure for a disruption.
var StaleTargets = control.Controller[*corev1.Pod]{
	Identity: Controller.Identity,
	For:      kinds.Pods,
	When: func(pod *corev1.Pod) bool {
		return podstate.Active(pod) && slices.ContainsFunc(pod.Status.Conditions, awaitsDeletion)
	},
	Plan: planTarget,
}

// awaitsDeletion reports whether a condition announces a deletion. The kubelet's own DisruptionTarget does not, since
// the kubelet stops the Pod without deleting it.
func awaitsDeletion(c corev1.PodCondition) bool {
	return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue &&
		c.Reason != corev1.PodReasonTerminationByKubelet
}

func planTarget(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	i := slices.IndexFunc(pod.Status.Conditions, awaitsDeletion)
	if !v.Reached(pod.Status.Conditions[i].LastTransitionTime.Add(deletionTimeout)) {
		p.Why = "it is marked for a disruption, and should be deleted soon"
		return p
	}
	// Plan.Status would also set observedGeneration, which is the kubelet's.
	p.Add(kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) {
		pod.Status.Conditions[i] = corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionFalse,
			ObservedGeneration: pod.Generation, LastTransitionTime: metav1.NewTime(v.Now()),
		}
	}))
	p.Why = "the disruption that it is marked for has not come"
	return p
}
