// Package podstate interprets the state of a Pod, so that all controllers agree on which Pods count as replicas, which
// are available, and which to delete first.
package podstate

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Finished reports whether the Pod's phase is Succeeded or Failed.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Active reports whether the Pod counts as a replica: it has not finished and is not being deleted.
func Active(pod *corev1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp == nil }

// Terminating reports whether the Pod is being deleted and may still run.
func Terminating(pod *corev1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp != nil }

// Started reports whether a kubelet has acknowledged the Pod. Its containers may not be running yet.
func Started(pod *corev1.Pod) bool {
	return pod.Status.StartTime != nil || pod.Status.Phase != corev1.PodPending
}

// Ready reports whether the Pod's Ready condition is true.
func Ready(pod *corev1.Pod) bool {
	_, ready := readySince(pod)
	return ready
}

func readySince(pod *corev1.Pod) (since time.Time, ready bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// AvailableAt returns when the Pod will have been ready for minReadySeconds. The second result is false if waiting
// alone will not make it available: the Pod is not ready, or its Ready condition has no transition time.
func AvailableAt(pod *corev1.Pod, minReadySeconds int32) (at time.Time, due bool) {
	since, ready := readySince(pod)
	if minReadySeconds == 0 {
		return time.Time{}, ready // even if the node's clock is ahead of ours
	}
	return since.Add(time.Duration(minReadySeconds) * time.Second), ready && !since.IsZero()
}

// FromTemplate returns a new Pod from an owner's template, with the owner's name as its generateName.
func FromTemplate(template *corev1.PodTemplateSpec, owner metav1.Object, references []metav1.OwnerReference) *corev1.Pod {
	template = template.DeepCopy()
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       owner.GetNamespace(),
			GenerateName:    namePrefix(owner.GetName()),
			Labels:          template.Labels,
			Annotations:     template.Annotations,
			Finalizers:      template.Finalizers,
			OwnerReferences: references,
		},
		Spec: template.Spec,
	}
}

// namePrefix leaves the dash out where it would make the prefix too long to be valid.
func namePrefix(owner string) string {
	if len(owner) >= validation.DNS1123SubdomainMaxLength {
		return owner
	}
	return owner + "-"
}

// TerminatingReplicas returns the value for status.terminatingReplicas. Servers before 1.35 drop the field, so it stays
// nil if the count is 0 and the stored status lacks it. Otherwise every reconcile would write the status again.
func TerminatingReplicas(count int32, stored *int32, observedGeneration int64) *int32 {
	if count == 0 && stored == nil && observedGeneration > 0 {
		return nil
	}
	return &count
}
