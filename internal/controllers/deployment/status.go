package deployment

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// Reasons of the Progressing condition.
const (
	reasonCreated     = "NewReplicaSetCreated"
	reasonCreateError = "ReplicaSetCreateError"
	reasonFound       = "FoundNewReplicaSet"
	reasonUpdated     = "ReplicaSetUpdated"
	reasonAvailable   = "NewReplicaSetAvailable"
	reasonTimedOut    = "ProgressDeadlineExceeded"
	reasonPaused      = "DeploymentPaused"
	reasonResumed     = "DeploymentResumed"
)

// noDeadline is the progressDeadlineSeconds that switches the Progressing condition off.
const noDeadline = math.MaxInt32

type condition = appsv1.DeploymentCondition

// count returns the status without its conditions.
func (r rollout) count() appsv1.DeploymentStatus {
	status := appsv1.DeploymentStatus{
		CollisionCount: r.d.Status.CollisionCount,
		TerminatingReplicas: podstate.TerminatingReplicas(int32(sum(r.all, terminating)),
			r.d.Status.TerminatingReplicas, r.d.Status.ObservedGeneration),
	}
	for _, rs := range r.all {
		status.Replicas += rs.Status.Replicas
		status.ReadyReplicas += rs.Status.ReadyReplicas
		status.AvailableReplicas += rs.Status.AvailableReplicas
	}
	if r.current != nil {
		status.UpdatedReplicas = r.current.Status.Replicas
	}
	status.UnavailableReplicas = max(int32(min(sum(r.all, size), math.MaxInt32))-status.AvailableReplicas, 0)
	return status
}

func (r rollout) complete(status appsv1.DeploymentStatus) bool {
	desired := int32(r.desired)
	return r.current != nil && status.UpdatedReplicas == desired && status.Replicas == desired &&
		status.AvailableReplicas == desired
}

func (r rollout) conditions(v control.View, status appsv1.DeploymentStatus, creating bool) []condition {
	var earlier condition
	var others []condition
	for _, c := range r.d.Status.Conditions {
		switch c.Type {
		case appsv1.DeploymentProgressing:
			earlier = c
		case appsv1.DeploymentAvailable, appsv1.DeploymentReplicaFailure:
		default:
			others = append(others, c)
		}
	}
	ours := []condition{r.availability(status), r.progress(v, earlier, status, creating), r.replicaFailure(v)}
	return append(slices.DeleteFunc(ours, func(c condition) bool { return c.Type == "" }), others...)
}

func (r rollout) availability(status appsv1.DeploymentStatus) condition {
	if int(status.AvailableReplicas) < r.minAvailable {
		return condition{
			Type: appsv1.DeploymentAvailable, Status: corev1.ConditionFalse,
			Reason: "MinimumReplicasUnavailable", Message: "Deployment does not have minimum availability.",
		}
	}
	return condition{
		Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue,
		Reason: "MinimumReplicasAvailable", Message: "Deployment has minimum availability.",
	}
}

// progress returns the Progressing condition, or the zero value for none. The progress deadline counts from its
// lastUpdateTime, and its message names the ReplicaSet whose rollout that time belongs to.
func (r rollout) progress(v control.View, earlier condition, status appsv1.DeploymentStatus, creating bool) condition {
	progressing := func(state corev1.ConditionStatus, reason, message string) condition {
		return condition{Type: appsv1.DeploymentProgressing, Status: state, Reason: reason, Message: message}
	}
	kind, name := "Deployment", r.d.Name
	if r.current != nil {
		kind, name = "ReplicaSet", r.current.Name
	}
	subject := kind + " " + strconv.Quote(name)
	sameRollout := strings.Contains(earlier.Message, strconv.Quote(name)) || earlier.Reason == reasonResumed
	deadline := *r.d.Spec.ProgressDeadlineSeconds
	failed, refused := firstFailure(v, control.Create)

	switch {
	case deadline == noDeadline:
		return condition{}
	case r.d.DeletionTimestamp != nil, r.d.Spec.Paused && earlier.Reason == reasonTimedOut:
		return earlier
	case r.d.Spec.Paused:
		return progressing(corev1.ConditionUnknown, reasonPaused, "Deployment is paused")
	case creating && refused:
		return progressing(corev1.ConditionFalse, reasonCreateError,
			createErrorMessage(failed.Target.Name, failed.Err.Error()))
	case creating:
		return progressing(corev1.ConditionTrue, reasonCreated, fmt.Sprintf("Created new replica set %q", r.newName()))
	case r.complete(status):
		return progressing(corev1.ConditionTrue, reasonAvailable, subject+" has successfully progressed.")
	case earlier.Reason == reasonPaused:
		return progressing(corev1.ConditionUnknown, reasonResumed, "Deployment is resumed")
	case earlier.Type == "" && r.current != nil:
		return progressing(corev1.ConditionTrue, reasonFound, fmt.Sprintf("Found new replica set %q", name))
	case sameRollout && earlier.Reason == reasonAvailable && status.Replicas == status.UpdatedReplicas:
		return earlier // scaling, or losing a Pod, is no rollout and has no deadline
	case !sameRollout, earlier.Reason == reasonAvailable, earlier.Reason == reasonCreateError,
		hasProgressed(r.d.Status, status):
		moving := progressing(corev1.ConditionTrue, reasonUpdated, subject+" is progressing.")
		moving.LastUpdateTime = metav1.NewTime(v.Now().Truncate(time.Second))
		return moving
	case earlier.Reason != reasonTimedOut && v.Reached(earlier.LastUpdateTime.Add(time.Duration(deadline)*time.Second)):
		return progressing(corev1.ConditionFalse, reasonTimedOut, subject+" has timed out progressing.")
	}
	return earlier
}

func hasProgressed(from, to appsv1.DeploymentStatus) bool {
	return to.UpdatedReplicas > from.UpdatedReplicas ||
		to.Replicas-to.UpdatedReplicas < from.Replicas-from.UpdatedReplicas ||
		to.ReadyReplicas > from.ReadyReplicas ||
		to.AvailableReplicas > from.AvailableReplicas
}

// replicaFailure returns the ReplicaFailure condition, or the zero value for none. It reports a refused update of a
// ReplicaSet, or ReplicaSets that keep being deleted. Otherwise it copies a ReplicaSet's own condition, preferring the
// current one's.
func (r rollout) replicaFailure(v control.View) condition {
	if failed, refused := firstFailure(v, control.Update); refused {
		return condition{
			Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "ReplicaSetUpdateError",
			Message: fmt.Sprintf("Failed to update replica set %q: %v", failed.Target.Name, failed.Err),
		}
	}
	if failure := podcontrol.BackOffOf(v, kinds.ReplicaSets); failure.Reason != "" {
		return condition{
			Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason,
			Message: failure.Message,
		}
	}
	sets := r.old
	if r.current != nil {
		sets = append([]*appsv1.ReplicaSet{r.current}, r.old...)
	}
	for _, rs := range sets {
		for _, c := range rs.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				return condition{
					Type: appsv1.DeploymentReplicaFailure, Status: c.Status, Reason: c.Reason, Message: c.Message,
				}
			}
		}
	}
	return condition{}
}

// firstFailure returns a refused write of a ReplicaSet.
func firstFailure(v control.View, verb control.Verb) (control.Failure, bool) {
	for _, failure := range v.Failures() {
		if failure.Verb == verb && failure.Target.Resource == kinds.ReplicaSets.Resource {
			return failure, true
		}
	}
	return control.Failure{}, false
}
