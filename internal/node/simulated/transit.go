package simulated

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// InTransit reports whether a Pod is starting or stopping, and needs only time to get there. One that
// is failing, or waits for another object, is not.
func InTransit(pod *corev1.Pod, node *corev1.Node) bool {
	if !IsPlayed(node) || podstate.Finished(pod) {
		return false
	}
	if pod.DeletionTimestamp != nil {
		return true
	}
	if _, mounted := podstatus.SandboxReadySince(pod); !mounted {
		return false
	}
	quirks := quirksOf(node)
	for _, spec := range pod.Spec.InitContainers {
		if status := podstatus.Reported(pod, spec.Name); !podstatus.Passed(&spec, &status) {
			acts := quirks.behaviour(pod, &spec)
			if status.State.Running != nil && !podstatus.IsSidecar(&spec) {
				return acts.RunFor != behaviour.Forever && status.RestartCount == 0
			}
			return onItsWay(status, acts)
		}
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(spec corev1.Container) bool {
		return onItsWay(podstatus.Reported(pod, spec.Name), quirks.behaviour(pod, &spec))
	})
}

func onItsWay(status corev1.ContainerStatus, acts behaviour.Container) bool {
	if waiting := status.State.Waiting; waiting != nil {
		return waiting.Reason == podstatus.ContainerCreating || waiting.Reason == podstatus.PodInitializing
	}
	// One that keeps exiting before its first probe would never arrive.
	return status.State.Running != nil && !status.Ready && acts.Ready && (status.RestartCount == 0 || acts.RunFor == behaviour.Forever)
}
