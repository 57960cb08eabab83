package podstatus

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// conditions returns the Pod's conditions: first those that other components own, unchanged, and then the kubelet's.
func conditions(pod *corev1.Pod, observed Observation, phase corev1.PodPhase) []corev1.PodCondition {
	containers := containersReady(pod, observed, phase)
	own := []corev1.PodCondition{
		sandboxReady(observed, phase).as(corev1.PodReadyToStartContainers),
		initialized(pod, observed, phase).as(corev1.PodInitialized),
		podReady(pod, observed, containers).as(corev1.PodReady),
		containers.as(corev1.ContainersReady),
		conditionState{isTrue: true}.as(corev1.PodScheduled),
	}
	if pending := observed.ResizePending; pending != nil {
		own = append(own, conditionState{true, pending.Reason, pending.Message}.as(corev1.PodResizePending))
	}
	if observed.RestartingAll {
		own = append(own, conditionState{true, "RestartAllContainersStarted", "a container's exit matched a restart rule"}.
			as(corev1.AllContainersRestarting))
	} else if find(pod.Status.Conditions, corev1.AllContainersRestarting) != nil {
		own = append(own, conditionState{}.as(corev1.AllContainersRestarting))
	}
	for i := range own {
		condition := &own[i]
		condition.ObservedGeneration, condition.LastTransitionTime = pod.Generation, observed.Time
		if old := find(pod.Status.Conditions, condition.Type); old != nil && old.Status == condition.Status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
	}
	others := slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending || find(own, c.Type) != nil
	})
	return append(others, own...)
}

// SandboxReadySince returns when the condition PodReadyToStartContainers became true, if it is true.
func SandboxReadySince(pod *corev1.Pod) (since time.Time, ready bool) {
	if c := find(pod.Status.Conditions, corev1.PodReadyToStartContainers); c != nil && c.Status == corev1.ConditionTrue {
		return c.LastTransitionTime.Time, true
	}
	return time.Time{}, false
}

// ResizeIsPending reports whether the node has found a resize to be deferred or infeasible.
func ResizeIsPending(pod *corev1.Pod) bool {
	return find(pod.Status.Conditions, corev1.PodResizePending) != nil
}

func find(conditions []corev1.PodCondition, wanted corev1.PodConditionType) *corev1.PodCondition {
	for i := range conditions {
		if conditions[i].Type == wanted {
			return &conditions[i]
		}
	}
	return nil
}

// A conditionState is a condition without its type and times.
type conditionState struct {
	isTrue          bool
	reason, message string
}

func (v conditionState) as(conditionType corev1.PodConditionType) corev1.PodCondition {
	status := corev1.ConditionFalse
	if v.isTrue {
		status = corev1.ConditionTrue
	}
	return corev1.PodCondition{Type: conditionType, Status: status, Reason: v.reason, Message: v.message}
}

const podCompleted = "PodCompleted"

func sandboxReady(observed Observation, phase corev1.PodPhase) conditionState {
	return conditionState{isTrue: observed.SandboxReady && !terminal(phase)}
}

func initialized(pod *corev1.Pod, observed Observation, phase corev1.PodPhase) conditionState {
	if phase == corev1.PodSucceeded {
		return conditionState{isTrue: true, reason: podCompleted}
	}
	var incomplete []string
	for i := range observed.InitContainers {
		if status := &observed.InitContainers[i]; !InitDone(&pod.Spec.InitContainers[i], status) {
			incomplete = append(incomplete, status.Name)
		}
	}
	// A sidecar that restarts later does not undo the initialisation.
	if len(incomplete) == 0 || slices.ContainsFunc(observed.Containers, HasRun) {
		return conditionState{isTrue: true}
	}
	return conditionState{
		reason: "ContainersNotInitialized", message: fmt.Sprintf("containers with incomplete status: %s", incomplete),
	}
}

func containersReady(pod *corev1.Pod, observed Observation, phase corev1.PodPhase) conditionState {
	switch phase {
	case corev1.PodSucceeded:
		return conditionState{reason: podCompleted}
	case corev1.PodFailed:
		return conditionState{reason: "PodFailed"}
	}
	var unready []string
	for i, status := range observed.InitContainers {
		if IsSidecar(&pod.Spec.InitContainers[i]) && !status.Ready {
			unready = append(unready, status.Name)
		}
	}
	for _, status := range observed.Containers {
		if !status.Ready {
			unready = append(unready, status.Name)
		}
	}
	if len(unready) == 0 {
		return conditionState{isTrue: true}
	}
	return conditionState{reason: "ContainersNotReady", message: fmt.Sprintf("containers with unready status: %s", unready)}
}

func podReady(pod *corev1.Pod, observed Observation, containers conditionState) conditionState {
	if !containers.isTrue {
		return containers
	}
	old := find(pod.Status.Conditions, corev1.PodReady)
	if observed.NodeUnready && (old == nil || old.Status != corev1.ConditionTrue) {
		return conditionState{reason: "NodeNotReady"}
	}
	var unmet []string
	for _, gate := range pod.Spec.ReadinessGates {
		switch condition := find(pod.Status.Conditions, gate.ConditionType); {
		case condition == nil:
			unmet = append(unmet,
				fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		case condition.Status != corev1.ConditionTrue:
			unmet = append(unmet, fmt.Sprintf(`the status of pod readiness gate %q is not "True", but %s`,
				gate.ConditionType, condition.Status))
		}
	}
	if len(unmet) == 0 {
		return conditionState{isTrue: true}
	}
	return conditionState{reason: "ReadinessGatesNotReady", message: strings.Join(unmet, ", ")}
}
