// Package podcontrol creates and deletes a workload's Pods, with the events that upstream records for that.
// It also decides how fast they may be created.
package podcontrol

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Reasons of the events that tell of a refusal.
const (
	FailedCreate = "FailedCreate"
	FailedDelete = "FailedDelete"
)

// Add makes a Pod that is meant to run on. The slot is the place that it fills, such as a node, or "" for any.
func Add(pod *corev1.Pod, slot string) control.Write {
	return kinds.Pods.CreateReplica(pod, slot, func(pod *corev1.Pod) control.ReplicaState {
		if podstate.Finished(pod) {
			return control.ReplicaFailed
		}
		return control.ReplicaRunning
	})
}

// Create is Add with the events.
func Create(pod *corev1.Pod, slot string) control.Write { return WithCreateEvents(Add(pod, slot)) }

// WithCreateEvents adds the events to the create of a Pod.
func WithCreateEvents(create control.Write) control.Write {
	return create.
		OnSuccess(control.Normal("SuccessfulCreate", "Created pod: "+control.TargetName)).
		OnFailure(control.Warning(FailedCreate, "Error creating: "+control.Cause))
}

// Remove is Delete without the events. A Pod that is not ready counts as no loss to its workload, so it
// goes only if it has not changed since: it may have become ready while the cache lagged.
func Remove(pod *corev1.Pod) control.Write {
	if podstate.Active(pod) && !podstate.Ready(pod) {
		return kinds.Pods.DeleteWith(pod, *metav1.NewRVDeletionPrecondition(pod.ResourceVersion))
	}
	return kinds.Pods.Delete(pod)
}

// Delete removes a Pod.
func Delete(pod *corev1.Pod) control.Write {
	return Remove(pod).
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
