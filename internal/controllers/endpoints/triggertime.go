package endpoints

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
)

// triggerTime returns the time of the change that this reconcile acts on, from which proxies measure
// their latency. It is zero for a change that leaves no time behind, such as a deletion.
func triggerTime(v control.View, svc *corev1.Service, pods []*corev1.Pod) (time.Time, control.Memory) {
	latest := svc.CreationTimestamp.Time
	for _, pod := range pods {
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.LastTransitionTime.After(latest) {
				latest = condition.LastTransitionTime.Time
			}
		}
	}
	if known, _ := control.Recall[time.Time](v); !latest.After(known) {
		return time.Time{}, control.Remember(known)
	}
	return latest, control.Remember(latest)
}

// withTrigger returns a copy of annotations with the last-change-trigger-time set, or removed if trigger is zero.
func withTrigger(annotations map[string]string, trigger time.Time) map[string]string {
	stamped := make(map[string]string, len(annotations)+1)
	maps.Copy(stamped, annotations)
	delete(stamped, corev1.EndpointsLastChangeTriggerTime)
	if !trigger.IsZero() {
		stamped[corev1.EndpointsLastChangeTriggerTime] = trigger.UTC().Format(time.RFC3339Nano)
	}
	return stamped
}
