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
	created     = "NewReplicaSetCreated"
	createError = "ReplicaSetCreateError"
	found       = "FoundNewReplicaSet"
	updated     = "ReplicaSetUpdated"
	finished    = "NewReplicaSetAvailable"
	timedOut    = "ProgressDeadlineExceeded"
	paused      = "DeploymentPaused"
	resumed     = "DeploymentResumed"
)

// noDeadline is the progressDeadlineSeconds that switches the Progressing condition off.
const noDeadline = math.MaxInt32

type condition = appsv1.DeploymentCondition

// count returns the status without its conditions.
func (r rollout) count() appsv1.DeploymentStatus {
	status := appsv1.DeploymentStatus{
		CollisionCount:      r.d.Status.CollisionCount,
		TerminatingReplicas: podstate.TerminatingReplicas(int32(sum(r.all, terminating)), r.d.Status.TerminatingReplicas, r.d.Status.ObservedGeneration),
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
	return r.current != nil && status.UpdatedReplicas == desired && status.Replicas == desired && status.AvailableReplicas == desired
}

func (r rollout) conditions(v control.View, status appsv1.DeploymentStatus, creating bool) []condition {
	var earlier condition
	var foreign []condition
	for _, c := range r.d.Status.Conditions {
		switch c.Type {
		case appsv1.DeploymentProgressing:
			earlier = c
		case appsv1.DeploymentAvailable, appsv1.DeploymentReplicaFailure:
		default:
			foreign = append(foreign, c)
		}
	}
	ours := []condition{r.availability(status), r.progress(v, earlier, status, creating), r.replicaFailure(v)}
	return append(slices.DeleteFunc(ours, func(c condition) bool { return c.Type == "" }), foreign...)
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

// progress returns the Progressing condition, or the zero one. Its lastUpdateTime is the clock of the
// deadline, and its message says which rollout that clock is for.
func (r rollout) progress(v control.View, earlier condition, status appsv1.DeploymentStatus, creating bool) condition {
	says := func(state corev1.ConditionStatus, reason, message string) condition {
		return condition{Type: appsv1.DeploymentProgressing, Status: state, Reason: reason, Message: message}
	}
	kind, name := "Deployment", r.d.Name
	if r.current != nil {
		kind, name = "ReplicaSet", r.current.Name
	}
	subject := kind + " " + strconv.Quote(name)
	sameRollout := strings.Contains(earlier.Message, strconv.Quote(name)) || earlier.Reason == resumed
	deadline := *r.d.Spec.ProgressDeadlineSeconds
	refusal, refused := firstFailure(v, control.Create)

	switch {
	case deadline == noDeadline:
		return condition{}
	case r.d.DeletionTimestamp != nil, r.d.Spec.Paused && earlier.Reason == timedOut:
		return earlier
	case r.d.Spec.Paused:
		return says(corev1.ConditionUnknown, paused, "Deployment is paused")
	case creating && refused:
		return says(corev1.ConditionFalse, createError, createErrorMessage(refusal.Target.Name, refusal.Err.Error()))
	case creating:
		return says(corev1.ConditionTrue, created, fmt.Sprintf("Created new replica set %q", r.newName()))
	case r.complete(status):
		return says(corev1.ConditionTrue, finished, subject+" has successfully progressed.")
	case earlier.Reason == paused:
		return says(corev1.ConditionUnknown, resumed, "Deployment is resumed")
	case earlier.Type == "" && r.current != nil:
		return says(corev1.ConditionTrue, found, fmt.Sprintf("Found new replica set %q", name))
	case sameRollout && earlier.Reason == finished && status.Replicas == status.UpdatedReplicas:
		return earlier // scaling, or losing a Pod, is no rollout and has no deadline
	case !sameRollout, earlier.Reason == finished, earlier.Reason == createError, advanced(r.d.Status, status):
		moving := says(corev1.ConditionTrue, updated, subject+" is progressing.")
		moving.LastUpdateTime = metav1.NewTime(v.Now().Truncate(time.Second))
		return moving
	case earlier.Reason != timedOut && v.Reached(earlier.LastUpdateTime.Add(time.Duration(deadline)*time.Second)):
		return says(corev1.ConditionFalse, timedOut, subject+" has timed out progressing.")
	}
	return earlier
}

func advanced(from, to appsv1.DeploymentStatus) bool {
	return to.UpdatedReplicas > from.UpdatedReplicas ||
		to.Replicas-to.UpdatedReplicas < from.Replicas-from.UpdatedReplicas ||
		to.ReadyReplicas > from.ReadyReplicas ||
		to.AvailableReplicas > from.AvailableReplicas
}

// replicaFailure tells of a refused update of a ReplicaSet or of ReplicaSets that keep being deleted, or else passes on
// a ReplicaSet's own condition, the current one's first. Without any it returns the zero condition.
func (r rollout) replicaFailure(v control.View) condition {
	if refusal, refused := firstFailure(v, control.Update); refused {
		return condition{
			Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "ReplicaSetUpdateError",
			Message: fmt.Sprintf("Failed to update replica set %q: %v", refusal.Target.Name, refusal.Err),
		}
	}
	if failure := podcontrol.BackOffOf(v, kinds.ReplicaSets); failure.Reason != "" {
		return condition{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message}
	}
	sets := r.old
	if r.current != nil {
		sets = append([]*appsv1.ReplicaSet{r.current}, r.old...)
	}
	for _, rs := range sets {
		for _, c := range rs.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				return condition{Type: appsv1.DeploymentReplicaFailure, Status: c.Status, Reason: c.Reason, Message: c.Message}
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
