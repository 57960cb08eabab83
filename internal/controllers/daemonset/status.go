package daemonset

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// status returns the status without its conditions. Its numbers count nodes, not Pods.
func (state *daemonSetState) status() appsv1.DaemonSetStatus {
	var status appsv1.DaemonSetStatus
	if state.history.Collisions > 0 {
		status.CollisionCount = new(state.history.Collisions)
	}
	for _, s := range state.nodes {
		if s.fit != shouldRun {
			if len(s.pods) > 0 {
				status.NumberMisscheduled++
			}
			continue
		}
		status.DesiredNumberScheduled++
		if len(s.pods) == 0 {
			continue
		}
		status.CurrentNumberScheduled++
		best := s.pods[0]
		if best.ready {
			status.NumberReady++
		}
		if best.available {
			status.NumberAvailable++
		}
		if best.upToDate {
			status.UpdatedNumberScheduled++
		}
	}
	status.NumberUnavailable = status.DesiredNumberScheduled - status.NumberAvailable
	return status
}

// conditions returns the stored conditions with ReplicaFailure brought up to date.
func (state *daemonSetState) conditions(v control.View, status appsv1.DaemonSetStatus) []appsv1.DaemonSetCondition {
	conditions := slices.DeleteFunc(slices.Clone(state.ds.Status.Conditions), func(c appsv1.DaemonSetCondition) bool {
		return c.Type == podcontrol.ReplicaFailure
	})
	lacking := status.CurrentNumberScheduled < status.DesiredNumberScheduled
	failure := cmp.Or(state.backOff.Failure(v, lacking), podcontrol.BackOffOf(v, kinds.ControllerRevisions))
	if failure.Reason == "" {
		return conditions
	}
	return append(conditions, appsv1.DaemonSetCondition{
		Type: podcontrol.ReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message,
	})
}

// awaitedPods lists the Pods that have yet to come up or to go.
func (state *daemonSetState) awaitedPods() (refs []control.Ref) {
	for _, s := range state.nodes {
		for _, d := range s.pods {
			if !d.available || !podstate.Active(d.Pod) {
				refs = append(refs, kinds.Pods.Ref(d.Pod))
			}
		}
	}
	return refs
}

func explain(ds *appsv1.DaemonSet, status appsv1.DaemonSetStatus, next step) string {
	if status.DesiredNumberScheduled == 0 {
		return "no node matches its selector, affinity and tolerations"
	}
	why := fmt.Sprintf("%d of %d nodes have a Pod, %d are up to date, and %d are available",
		status.CurrentNumberScheduled, status.DesiredNumberScheduled, status.UpdatedNumberScheduled, status.NumberAvailable)
	switch {
	case next.delayed > 0:
		return fmt.Sprintf("%s; Pods keep being lost on %d, so their replacements wait", why, next.delayed)
	case next.queued > 0:
		return fmt.Sprintf("%s; the update of %d waits for other Pods to become available", why, next.queued)
	case !isRollingUpdate(ds) && status.UpdatedNumberScheduled < status.CurrentNumberScheduled:
		return why + "; old Pods stay until they are deleted"
	default:
		return why
	}
}
