// Package podwrite creates and deletes a workload's Pods, with the events that upstream records for that.
package podwrite

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/kinds"
)

// Reasons of the events that tell of a refusal.
const (
	FailedCreate = "FailedCreate"
	FailedDelete = "FailedDelete"
)

// Create makes a Pod.
func Create(pod *corev1.Pod) control.Write {
	return kinds.Pods.Create(pod).
		OnSuccess(control.Normal("SuccessfulCreate", "Created pod: "+control.TargetName)).
		OnFailure(control.Warning(FailedCreate, "Error creating: "+control.Cause))
}

// Delete removes a Pod.
func Delete(pod *corev1.Pod) control.Write {
	return kinds.Pods.Delete(pod).
		OnSuccess(control.Normal("SuccessfulDelete", "Deleted pod: "+pod.Name)).
		OnFailure(control.Warning(FailedDelete, "Error deleting: "+control.Cause))
}

// RefusedCreate returns the error of the first create that the server refused in the latest plan, or nil.
func RefusedCreate(v control.View) error {
	for _, failure := range v.Failures() {
		if failure.Verb == control.Create && failure.Target.Resource == kinds.Pods.Resource {
			return failure.Err
		}
	}
	return nil
}
