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

// The reasons of the events and conditions for a refused write.
const (
	FailedCreate = "FailedCreate"
	FailedDelete = "FailedDelete"
)

// CreateWithoutEvents returns the write that creates a Pod which is not meant to finish. The slot is the place that the
// Pod fills, such as a node's name, or "" for any. Each slot has its own back-off.
func CreateWithoutEvents(pod *corev1.Pod, slot string) control.Write {
	return kinds.Pods.CreateReplica(pod, slot, func(pod *corev1.Pod) control.ReplicaState {
		if podstate.Finished(pod) {
			return control.ReplicaFailed
		}
		return control.ReplicaRunning
	})
}

// Create is [CreateWithoutEvents] with the events SuccessfulCreate and FailedCreate.
func Create(pod *corev1.Pod, slot string) control.Write {
	return WithCreateEvents(CreateWithoutEvents(pod, slot))
}

// WithCreateEvents adds the events to the create of a Pod.
func WithCreateEvents(create control.Write) control.Write {
	return create.
		OnSuccess(control.Normal("SuccessfulCreate", "Created pod: "+control.TargetName)).
		OnFailure(control.Warning(FailedCreate, "Error creating: "+control.Cause))
}

// DeleteWithoutEvents returns the write that deletes a Pod. Deleting an unready Pod is taken to cost no availability,
// but it may have become ready while the cache lagged. So that delete is conditional on the resourceVersion.
func DeleteWithoutEvents(pod *corev1.Pod) control.Write {
	if podstate.Active(pod) && !podstate.Ready(pod) {
		return kinds.Pods.DeleteWith(pod, *metav1.NewRVDeletionPrecondition(pod.ResourceVersion))
	}
	return kinds.Pods.Delete(pod)
}

// Delete is [DeleteWithoutEvents] with the events SuccessfulDelete and FailedDelete.
func Delete(pod *corev1.Pod) control.Write {
	return DeleteWithoutEvents(pod).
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
