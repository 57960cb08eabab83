// Package daemonset implements the DaemonSet controller. It decides which nodes should run a Pod, and on which of them
// an old Pod is replaced next. The scheduler binds the Pods, each of which has a node affinity for its own node.
package daemonset

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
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

// burstReplicas limits the creates and the deletes of one reconcile, so that a change to the spec is noticed soon.
const burstReplicas = 250

func plan(v control.View, ds *appsv1.DaemonSet) (p control.Plan[*appsv1.DaemonSet]) {
	state := readState(v, ds)
	p.Status = &appsv1.DaemonSet{Status: state.status()}
	p.Status.Status.Conditions = state.conditions(v, p.Status.Status)
	if ds.DeletionTimestamp != nil {
		p.Why = "it is being deleted"
		return p
	}
	p.Add(state.history.Writes(ptr.Deref(ds.Spec.RevisionHistoryLimit, -1))...)
	if !state.history.Recorded {
		p.Why = "its template has no ControllerRevision yet"
		return p
	}

	next := state.decide(limitsOf(ds, int(p.Status.Status.DesiredNumberScheduled)))
	refusal := podcontrol.RefusedCreate(v)
	if refusal != nil {
		next.create = rotated(next.create, v.Now())
	}
	for _, node := range next.create[:min(len(next.create), state.backOff.Allowed)] {
		p.Add(podcontrol.Create(state.newPod(node), node))
	}
	for _, d := range next.remove[:min(len(next.remove), burstReplicas)] {
		p.Add(podcontrol.Delete(d.Pod).OnSuccess(finishedPodEvents(d.Pod)...))
	}
	p.Waiting, p.Why = state.awaitedPods(), explain(ds, p.Status.Status, next)
	if refusal != nil && len(next.create) > 0 {
		p.Why += "; a new Pod was refused: " + refusal.Error()
	}
	return p
}

// rotated starts each attempt at another node. A refused create ends the creates of a reconcile, so in a fixed order
// one such node would starve all that come after it.
func rotated(nodes []string, try time.Time) []string {
	first := crc32.ChecksumIEEE(fmt.Append(nil, try.UnixNano())) % uint32(max(len(nodes), 1))
	return slices.Concat(nodes[first:], nodes[:first])
}

// finishedPodEvents returns upstream's event for the deletion of a Pod that has failed or succeeded.
func finishedPodEvents(pod *corev1.Pod) []control.Event {
	const message = "Found %s daemon pod %s/%s on node %s, will try to %s it"
	switch pod.Status.Phase {
	case corev1.PodFailed:
		return []control.Event{
			control.Warning("FailedDaemonPod", fmt.Sprintf(message, "failed", pod.Namespace, pod.Name, nodeOf(pod), "kill")),
		}
	case corev1.PodSucceeded:
		return []control.Event{
			control.Normal("SucceededDaemonPod",
				fmt.Sprintf(message, "succeeded", pod.Namespace, pod.Name, nodeOf(pod), "delete")),
		}
	default:
		return nil
	}
}
