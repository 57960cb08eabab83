package statefulset

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

func (r *setState) status() appsv1.StatefulSetStatus {
	status := appsv1.StatefulSetStatus{
		CurrentRevision: r.current,
		UpdateRevision:  r.history.Latest,
		CollisionCount:  new(r.history.Collisions),
	}
	for _, m := range r.replicas() {
		status.Replicas++
		if running(m.Pod) {
			status.ReadyReplicas++
		}
		if m.readyLongEnough {
			status.AvailableReplicas++
		}
		if m.terminating() {
			continue
		}
		if m.upToDate {
			status.UpdatedReplicas++
		}
		if m.Labels[history.RevisionLabel] == r.current || m.upToDate && r.current == r.history.Latest {
			status.CurrentReplicas++
		}
	}
	return status
}

// conditions returns the stored conditions with Progressing and ReplicaFailure brought up to date.
func (r *setState) conditions(v control.View) []appsv1.StatefulSetCondition {
	conditions := slices.DeleteFunc(slices.Clone(r.set.Status.Conditions), func(c appsv1.StatefulSetCondition) bool {
		return c.Type == podcontrol.ReplicaFailure || c.Type == appsv1.StatefulSetProgressing
	})
	if r.set.Spec.UpdateStrategy.Type == appsv1.RecreateStatefulSetStrategyType {
		conditions = append(conditions, r.recreateProgress())
	}
	failure := cmp.Or(
		r.backOff.Failure(v, len(r.wanted) < r.end-r.start),
		podcontrol.BackOffOf(v, kinds.PersistentVolumeClaims),
		podcontrol.BackOffOf(v, kinds.ControllerRevisions),
	)
	if failure.Reason == "" {
		return conditions
	}
	return append(conditions, appsv1.StatefulSetCondition{
		Type: podcontrol.ReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message,
	})
}

func (r *setState) recreateProgress() appsv1.StatefulSetCondition {
	condition := appsv1.StatefulSetCondition{
		Type: appsv1.StatefulSetProgressing, Status: corev1.ConditionTrue,
		Reason: "RecreateComplete", Message: "All Pods have the latest template",
	}
	if r.current != r.history.Latest {
		condition.Reason, condition.Message = "RecreateInProgress", "All Pods are being replaced"
	}
	return condition
}

// summary returns the plan's Why for a set that waits for nothing.
func (r *setState) summary(status appsv1.StatefulSetStatus) string {
	text := fmt.Sprintf("%d of %d Pods are available", status.AvailableReplicas, r.end-r.start)
	switch old := status.Replicas - status.UpdatedReplicas; {
	case old == 0:
		return text
	case r.isRollingUpdate():
		return fmt.Sprintf("%s, and the partition keeps %d on an old template", text, old)
	default:
		return fmt.Sprintf("%s, and %d keep an old template until they are deleted", text, old)
	}
}
