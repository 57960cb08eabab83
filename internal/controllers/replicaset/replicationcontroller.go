package replicaset

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// ReplicationController does for ReplicationControllers what [Controller] does for ReplicaSets.
var ReplicationController = control.Controller[*corev1.ReplicationController]{
	Identity: control.Identity{Name: "replicationcontroller", Component: "replication-controller"},
	For:      kinds.ReplicationControllers,
	Uses:     Controller.Uses,
	Plan:     planReplicationController,
}

func planReplicationController(v control.View, rc *corev1.ReplicationController) control.Plan[*corev1.ReplicationController] {
	pods := watchedPods.Claim(v, rc, &metav1.LabelSelector{MatchLabels: rc.Spec.Selector})
	next := replicas{
		owner:           rc,
		references:      kinds.ReplicationControllers.ControlledBy(rc),
		template:        rc.Spec.Template,
		wanted:          int(*rc.Spec.Replicas),
		minReadySeconds: rc.Spec.MinReadySeconds,
		pods:            pods,
		related:         func() []*corev1.Pod { return pods },
	}.plan(v)
	return control.Plan[*corev1.ReplicationController]{
		Writes:  next.writes,
		Status:  &corev1.ReplicationController{Status: replicationControllerStatus(rc, next)},
		Waiting: next.waiting,
		Why:     next.why,
	}
}

func replicationControllerStatus(rc *corev1.ReplicationController, next step) corev1.ReplicationControllerStatus {
	conditions := slices.DeleteFunc(slices.Clone(rc.Status.Conditions), func(c corev1.ReplicationControllerCondition) bool {
		return c.Type == corev1.ReplicationControllerReplicaFailure
	})
	if next.failure.Reason != "" {
		conditions = append(conditions, corev1.ReplicationControllerCondition{
			Type: corev1.ReplicationControllerReplicaFailure, Status: corev1.ConditionTrue,
			Reason: next.failure.Reason, Message: next.failure.Message,
		})
	}
	return corev1.ReplicationControllerStatus{
		Replicas:             next.active,
		FullyLabeledReplicas: next.fullyLabeled,
		ReadyReplicas:        next.ready,
		AvailableReplicas:    next.available,
		Conditions:           conditions,
	}
}
