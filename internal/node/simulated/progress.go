package simulated

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// IsStartingOrStopping reports whether a Pod is starting or stopping, and needs only time to get there. One that
// is failing, or waits for another object, is not.
func IsStartingOrStopping(pod *corev1.Pod, node *corev1.Node) bool {
	if !IsResponsive(node) || podstate.Finished(pod) {
		return false
	}
	if pod.DeletionTimestamp != nil {
		return true
	}
	if _, mounted := podstatus.SandboxReadySince(pod); !mounted {
		return false
	}
	overrides := overridesOf(node)
	for _, spec := range pod.Spec.InitContainers {
		if status := podstatus.FindStatus(pod, spec.Name); !podstatus.InitDone(&spec, &status) {
			behaves := overrides.behaviour(pod, &spec)
			if status.State.Running != nil && !podstatus.IsSidecar(&spec) {
				return behaves.RunFor != behaviour.Forever && status.RestartCount == 0
			}
			return isStarting(status, behaves)
		}
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(spec corev1.Container) bool {
		return isStarting(podstatus.FindStatus(pod, spec.Name), overrides.behaviour(pod, &spec))
	})
}

func isStarting(status corev1.ContainerStatus, behaves behaviour.Container) bool {
	if waiting := status.State.Waiting; waiting != nil {
		return waiting.Reason == podstatus.ContainerCreating || waiting.Reason == podstatus.PodInitializing
	}
	// One that keeps exiting before its first probe would never arrive.
	return status.State.Running != nil && !status.Ready && behaves.Ready &&
		(status.RestartCount == 0 || behaves.RunFor == behaviour.Forever)
}
