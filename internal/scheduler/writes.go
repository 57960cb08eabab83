package scheduler

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const failedScheduling = "FailedScheduling"

func binding(pod *corev1.Pod, node string) control.Write {
	return kinds.Pods.CreateSubresource(pod, "binding", &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}).
		OnSuccess(control.Normal("Scheduled",
			fmt.Sprintf("Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, node))).
		OnFailure(control.Warning(failedScheduling, "Binding rejected: "+control.Cause))
}

// failureOf is an event on a Pod about a refused write to another object.
func failureOf(pod *corev1.Pod, step string) control.Event {
	event := control.Warning(failedScheduling, step+": "+control.Cause)
	event.About = kinds.Pods.Ref(pod)
	return event
}

func volumeFailure(pod *corev1.Pod) control.Event { return failureOf(pod, "binding volumes") }

func deviceFailure(pod *corev1.Pod) control.Event { return failureOf(pod, "allocating devices") }

// A diagnosis is why a Pod is unschedulable, and the node that it is nominated for, if any.
type diagnosis struct{ whyNot, nominatedNode string }

func (v diagnosis) shownBy(pod *corev1.Pod) bool {
	return pod.Status.NominatedNodeName == v.nominatedNode &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
				c.Reason == corev1.PodReasonUnschedulable && c.Message == v.whyNot
		})
}

func (v diagnosis) report(pod *corev1.Pod) control.Write {
	return kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) {
		markUnschedulable(pod, v.whyNot)
		pod.Status.NominatedNodeName, pod.Status.ObservedGeneration = v.nominatedNode, pod.Generation
	}).OnSuccess(control.Warning(failedScheduling, v.whyNot))
}

// preemption sets a victim's DisruptionTarget condition before it deletes it, so that a Job's podFailurePolicy can tell
// why it was deleted.
func preemption(victim, preemptor *corev1.Pod, node string) []control.Write {
	refused := failureOf(preemptor, fmt.Sprintf("preempting %s/%s", victim.Namespace, victim.Name))
	mark := kinds.Pods.UpdateSubresource(victim, "status", func(victim *corev1.Pod) {
		podstate.MarkDisrupted(victim, corev1.PodReasonPreemptionByScheduler,
			preemptor.Spec.SchedulerName+": preempting to accommodate a higher priority pod", time.Now())
	})
	return []control.Write{
		mark.Provided(control.Alive(kinds.Pods.Ref(preemptor))).OnFailure(refused),
		kinds.Pods.Delete(victim).OnFailure(refused).
			OnSuccess(control.Normal("Preempted", fmt.Sprintf("Preempted by pod %s on node %s", preemptor.UID, node))),
	}
}

func markUnschedulable(pod *corev1.Pod, whyNot string) {
	condition := corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: whyNot,
		ObservedGeneration: pod.Generation, LastTransitionTime: metav1.Now(),
	}
	at := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition.Type })
	if at < 0 {
		pod.Status.Conditions = append(pod.Status.Conditions, condition)
		return
	}
	if earlier := pod.Status.Conditions[at]; earlier.Status == condition.Status {
		condition.LastTransitionTime = earlier.LastTransitionTime
	}
	pod.Status.Conditions[at] = condition
}
