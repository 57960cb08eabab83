package podstatus

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// conditions returns the conditions of others, followed by the node's own.
func conditions(pod *corev1.Pod, seen Observation, phase corev1.PodPhase) []corev1.PodCondition {
	containers := containersReady(pod, seen, phase)
	own := []corev1.PodCondition{
		sandboxReady(seen, phase).as(corev1.PodReadyToStartContainers),
		initialized(pod, seen, phase).as(corev1.PodInitialized),
		podReady(pod, seen, containers).as(corev1.PodReady),
		containers.as(corev1.ContainersReady),
		verdict{holds: true}.as(corev1.PodScheduled),
	}
	if pending := seen.ResizePending; pending != nil {
		own = append(own, verdict{true, pending.Reason, pending.Message}.as(corev1.PodResizePending))
	}
	for i := range own {
		condition := &own[i]
		condition.ObservedGeneration, condition.LastTransitionTime = pod.Generation, seen.Time
		if old := find(pod.Status.Conditions, condition.Type); old != nil && old.Status == condition.Status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
	}
	foreign := slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending || find(own, c.Type) != nil
	})
	return append(foreign, own...)
}

// SandboxReadySince returns since when the Pod's network has been reported to be up.
func SandboxReadySince(pod *corev1.Pod) (since time.Time, ready bool) {
	if c := find(pod.Status.Conditions, corev1.PodReadyToStartContainers); c != nil && c.Status == corev1.ConditionTrue {
		return c.LastTransitionTime.Time, true
	}
	return time.Time{}, false
}

// ResizeIsPending reports whether the node has put off or refused a resize.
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

// A verdict is what a condition says.
type verdict struct {
	holds           bool
	reason, message string
}

func (v verdict) as(conditionType corev1.PodConditionType) corev1.PodCondition {
	status := corev1.ConditionFalse
	if v.holds {
		status = corev1.ConditionTrue
	}
	return corev1.PodCondition{Type: conditionType, Status: status, Reason: v.reason, Message: v.message}
}

const podCompleted = "PodCompleted"

func sandboxReady(seen Observation, phase corev1.PodPhase) verdict {
	return verdict{holds: seen.SandboxReady && !terminal(phase)}
}

func initialized(pod *corev1.Pod, seen Observation, phase corev1.PodPhase) verdict {
	if phase == corev1.PodSucceeded {
		return verdict{holds: true, reason: podCompleted}
	}
	var incomplete []string
	for i := range seen.InitContainers {
		if status := &seen.InitContainers[i]; !Passed(&pod.Spec.InitContainers[i], status) {
			incomplete = append(incomplete, status.Name)
		}
	}
	// A sidecar that restarts later does not undo the initialisation.
	if len(incomplete) == 0 || slices.ContainsFunc(seen.Containers, HasRun) {
		return verdict{holds: true}
	}
	return verdict{reason: "ContainersNotInitialized", message: fmt.Sprintf("containers with incomplete status: %s", incomplete)}
}

func containersReady(pod *corev1.Pod, seen Observation, phase corev1.PodPhase) verdict {
	switch phase {
	case corev1.PodSucceeded:
		return verdict{reason: podCompleted}
	case corev1.PodFailed:
		return verdict{reason: "PodFailed"}
	}
	var unready []string
	for i, status := range seen.InitContainers {
		if IsSidecar(&pod.Spec.InitContainers[i]) && !status.Ready {
			unready = append(unready, status.Name)
		}
	}
	for _, status := range seen.Containers {
		if !status.Ready {
			unready = append(unready, status.Name)
		}
	}
	if len(unready) == 0 {
		return verdict{holds: true}
	}
	return verdict{reason: "ContainersNotReady", message: fmt.Sprintf("containers with unready status: %s", unready)}
}

func podReady(pod *corev1.Pod, seen Observation, containers verdict) verdict {
	if !containers.holds {
		return containers
	}
	if old := find(pod.Status.Conditions, corev1.PodReady); seen.NodeUnready && (old == nil || old.Status != corev1.ConditionTrue) {
		return verdict{reason: "NodeNotReady"}
	}
	var closed []string
	for _, gate := range pod.Spec.ReadinessGates {
		switch condition := find(pod.Status.Conditions, gate.ConditionType); {
		case condition == nil:
			closed = append(closed, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		case condition.Status != corev1.ConditionTrue:
			closed = append(closed, fmt.Sprintf(`the status of pod readiness gate %q is not "True", but %s`, gate.ConditionType, condition.Status))
		}
	}
	if len(closed) == 0 {
		return verdict{holds: true}
	}
	return verdict{reason: "ReadinessGatesNotReady", message: strings.Join(closed, ", ")}
}
