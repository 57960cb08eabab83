package explain

import (
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
)

// onlySimulatedPods is in the error with which Setpoint's server answers for an API that is stood in for.
const onlySimulatedPods = "only simulated Pods serve it"

// autoscaler examines a HorizontalPodAutoscaler by its conditions. Running its controller's plan would need the right
// to read the metrics.
func (a *analysis) autoscaler(f *Finding, hpa *autoscalingv2.HorizontalPodAutoscaler) {
	if len(hpa.Status.Conditions) == 0 {
		f.setSummary("its controller has not looked at it")
		a.setCauseAfter(f, IdleController, hpa.CreationTimestamp.Time, longGrace, checkController)
		return
	}
	f.setSummary("it wants %s, and there are %d", count(hpa.Status.DesiredReplicas, "replica"), hpa.Status.CurrentReplicas)
	for _, c := range hpa.Status.Conditions {
		switch since, failing := c.LastTransitionTime.Time, c.Status == corev1.ConditionFalse; {
		case c.Reason == "TooManyReplicas":
			f.addNote("the metrics call for more than its maxReplicas of %d", hpa.Spec.MaxReplicas)
		case !failing || c.Type != autoscalingv2.AbleToScale && c.Type != autoscalingv2.ScalingActive:
		case c.Reason == "ScalingDisabled":
			f.setSummary("it rests while its target has no replicas")
		case c.Type == autoscalingv2.AbleToScale:
			f.setSummary("it cannot scale %s %s: %s", hpa.Spec.ScaleTargetRef.Kind, hpa.Spec.ScaleTargetRef.Name,
				trimHPAPrefix(c.Message))
			f.setCause(MissingTarget, since, "Correct the scaleTargetRef, or create what it names.")
			return
		case c.Reason == "AmbiguousSelector":
			f.setSummary("its target's selector overlaps with that of another autoscaler: %s", trimHPAPrefix(c.Message))
			f.setCause(OverlappingSelectors, since,
				"Keep one autoscaler for these Pods, or give each target a label of its own to select by.")
		case strings.Contains(c.Message, "missing request"):
			f.setSummary("it cannot work out a utilization: %s", trimHPAPrefix(c.Message))
			f.setCause(NoRequests, since,
				"Give every container of the target a request for that resource, or aim at an averageValue.")
		case strings.Contains(c.Message, onlySimulatedPods):
			f.cannotTellSimulated("it gets no metrics, because only simulated Pods serve their API")
		default:
			f.setSummary("it gets no metrics: %s", trimHPAPrefix(c.Message))
			a.setCauseAfter(f, NoMetrics, since, longGrace,
				"Check that metrics-server, or the adapter for these metrics, is installed and answers.")
			a.metricsSource(f, hpa, c.Message)
		}
	}
}

// trimHPAPrefix removes the preamble, such as "the HPA was unable to …: ", from the message of a condition.
func trimHPAPrefix(message string) string {
	if start, rest, found := strings.Cut(message, ": "); found && strings.HasPrefix(start, "the HPA") {
		return rest
	}
	return message
}

// metricsSource follows the metrics API if that is unavailable, and otherwise the target whose Pods should have
// metrics.
func (a *analysis) metricsSource(f *Finding, hpa *autoscalingv2.HorizontalPodAutoscaler, message string) {
	served := a.discover()
	for version := range served.Failed {
		if strings.Contains(message, version.Group) {
			f.waitFor(a.unavailableAPI(version, served.Failed[version]))
		}
	}
	target := hpa.Spec.ScaleTargetRef
	resource, found := served.Kind(target.APIVersion, target.Kind)
	if found && len(f.WaitingFor) == 0 && !strings.Contains(message, "unable to fetch") {
		f.waitFor(a.followName(resource, hpa.Namespace, target.Name))
		if len(f.WaitingFor) > 0 && f.Cause != "" {
			f.Advice = "Metrics come once the target's Pods are ready."
		}
	}
}
