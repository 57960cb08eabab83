// Package daemonset decides which nodes run a DaemonSet's Pod, and on which of them an old Pod is
// replaced next. The scheduler binds the Pods, each of which fits only its own node.
package daemonset

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// Controller places, updates and reports on the Pods of DaemonSets.
var Controller = control.Controller[*appsv1.DaemonSet]{
	Identity: control.Identity{Name: "daemonset"},
	For:      kinds.DaemonSets,
	Uses: []control.Access{
		kinds.Pods.Read(control.Create, control.Patch, control.Delete),
		kinds.ControllerRevisions.Own(),
		kinds.Nodes.Read(),
	},
	Plan: plan,
}

// burst bounds the creates and the deletes of one pass, so that a change of mind is soon noticed.
const burst = 250

func plan(v control.View, ds *appsv1.DaemonSet) (p control.Plan[*appsv1.DaemonSet]) {
	f := survey(v, ds)
	p.Status = &appsv1.DaemonSet{Status: f.status()}
	p.Status.Status.Conditions = f.conditions(v, p.Status.Status)
	if ds.DeletionTimestamp != nil {
		p.Why = "it is being deleted"
		return p
	}
	p.Add(f.history.Writes(ptr.Deref(ds.Spec.RevisionHistoryLimit, -1))...)
	if !f.history.Recorded {
		p.Why = "its template has no ControllerRevision yet"
		return p
	}

	next := f.decide(limitsOf(ds, int(p.Status.Status.DesiredNumberScheduled)))
	refusal := podcontrol.RefusedCreate(v)
	if refusal != nil {
		next.create = rotated(next.create, v.Now())
	}
	for _, node := range next.create[:min(len(next.create), f.backOff.Allowed)] {
		p.Add(podcontrol.Create(f.newPod(node), node))
	}
	for _, d := range next.remove[:min(len(next.remove), burst)] {
		p.Add(podcontrol.Delete(d.Pod).OnSuccess(obituary(d.Pod)...))
	}
	p.Waiting, p.Why = f.awaited(), explain(ds, p.Status.Status, next)
	if refusal != nil && len(next.create) > 0 {
		p.Why += "; a new Pod was refused: " + refusal.Error()
	}
	return p
}

// rotated starts each try at another node. A refusal ends a pass's creates, so in a fixed order one node
// would starve all that come after it.
func rotated(nodes []string, try time.Time) []string {
	first := crc32.ChecksumIEEE(fmt.Append(nil, try.UnixNano())) % uint32(max(len(nodes), 1))
	return slices.Concat(nodes[first:], nodes[:first])
}

func obituary(pod *corev1.Pod) []control.Event {
	const message = "Found %s daemon pod %s/%s on node %s, will try to %s it"
	switch pod.Status.Phase {
	case corev1.PodFailed:
		return []control.Event{control.Warning("FailedDaemonPod", fmt.Sprintf(message, "failed", pod.Namespace, pod.Name, nodeOf(pod), "kill"))}
	case corev1.PodSucceeded:
		return []control.Event{control.Normal("SucceededDaemonPod", fmt.Sprintf(message, "succeeded", pod.Namespace, pod.Name, nodeOf(pod), "delete"))}
	default:
		return nil
	}
}

// status counts nodes, not Pods.
func (f *fleet) status() appsv1.DaemonSetStatus {
	var status appsv1.DaemonSetStatus
	if f.history.Collisions > 0 {
		status.CollisionCount = new(f.history.Collisions)
	}
	for _, s := range f.sites {
		if s.fit != welcome {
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
		foremost := s.pods[0]
		if foremost.ready {
			status.NumberReady++
		}
		if foremost.available {
			status.NumberAvailable++
		}
		if foremost.upToDate {
			status.UpdatedNumberScheduled++
		}
	}
	status.NumberUnavailable = status.DesiredNumberScheduled - status.NumberAvailable
	return status
}

// conditions keeps those of other writers.
func (f *fleet) conditions(v control.View, status appsv1.DaemonSetStatus) []appsv1.DaemonSetCondition {
	conditions := slices.DeleteFunc(slices.Clone(f.ds.Status.Conditions), func(c appsv1.DaemonSetCondition) bool {
		return c.Type == podcontrol.ReplicaFailure
	})
	lacking := status.CurrentNumberScheduled < status.DesiredNumberScheduled
	failure := cmp.Or(f.backOff.Failure(v, lacking), podcontrol.BackOffOf(v, kinds.ControllerRevisions))
	if failure.Reason == "" {
		return conditions
	}
	return append(conditions, appsv1.DaemonSetCondition{
		Type: podcontrol.ReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message,
	})
}

// awaited lists the Pods that have yet to come up or to go.
func (f *fleet) awaited() (refs []control.Ref) {
	for _, s := range f.sites {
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
	case !rolls(ds) && status.UpdatedNumberScheduled < status.CurrentNumberScheduled:
		return why + "; old Pods stay until they are deleted"
	default:
		return why
	}
}
