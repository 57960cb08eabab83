// Package replicaset implements the ReplicaSet and ReplicationController controllers, which create and delete Pods
// until there are as many as spec.replicas.
//
// The logic that both share is in replicas.go. Each kind has a file that converts its spec and status.
package replicaset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller keeps each ReplicaSet's Pods at the wanted number, and counts them in its status.
var Controller = control.Controller[*appsv1.ReplicaSet]{
	Identity: control.Identity{Name: "replicaset"},
	For:      kinds.ReplicaSets,
	Uses:     []control.Access{kinds.Pods.Read(control.Create, control.Patch, control.Delete)},
	Plan:     plan,
}

func plan(v control.View, rs *appsv1.ReplicaSet) control.Plan[*appsv1.ReplicaSet] {
	pods := watchedPods.Claim(v, rs, rs.Spec.Selector)
	next := replicas{
		owner:           rs,
		references:      kinds.ReplicaSets.ControlledBy(rs),
		template:        &rs.Spec.Template,
		wanted:          int(*rs.Spec.Replicas),
		minReadySeconds: rs.Spec.MinReadySeconds,
		pods:            pods,
		related:         func() []*corev1.Pod { return slices.Concat(pods, siblingsPods(v, rs)) },
	}.plan(v)
	return control.Plan[*appsv1.ReplicaSet]{
		Writes:  next.writes,
		Status:  &appsv1.ReplicaSet{Status: status(rs, next)},
		Waiting: next.waiting,
		Why:     next.why,
	}
}

// siblingsPods returns the Pods of the other ReplicaSets that have the same controller.
func siblingsPods(v control.View, rs *appsv1.ReplicaSet) (pods []*corev1.Pod) {
	parent := metav1.GetControllerOfNoCopy(rs)
	if parent == nil {
		return nil
	}
	for _, sibling := range kinds.ReplicaSets.OwnedBy(v, parent.UID) {
		if sibling.UID != rs.UID {
			pods = append(pods, watchedPods.OwnedBy(v, sibling.UID)...)
		}
	}
	return pods
}

func status(rs *appsv1.ReplicaSet, next step) appsv1.ReplicaSetStatus {
	conditions := slices.DeleteFunc(slices.Clone(rs.Status.Conditions), func(c appsv1.ReplicaSetCondition) bool {
		return c.Type == appsv1.ReplicaSetReplicaFailure
	})
	if next.failure.Reason != "" {
		conditions = append(conditions, appsv1.ReplicaSetCondition{
			Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue,
			Reason: next.failure.Reason, Message: next.failure.Message,
		})
	}
	return appsv1.ReplicaSetStatus{
		Replicas:             next.active,
		FullyLabeledReplicas: next.fullyLabeled,
		ReadyReplicas:        next.ready,
		AvailableReplicas:    next.available,
		TerminatingReplicas: podstate.TerminatingReplicas(next.terminating, rs.Status.TerminatingReplicas,
			rs.Status.ObservedGeneration),
		Conditions: conditions,
	}
}
