// Package tainteviction implements the taint eviction controller, which deletes Pods from nodes with NoExecute taints.
package tainteviction

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const name = "taint-eviction-controller"

// Controller deletes the Pods that do not tolerate their node's NoExecute taints, or whose tolerationSeconds have run
// out. It reconciles nodes and not Pods, so that the Pods of untainted nodes cost nothing.
var Controller = control.Controller[*corev1.Node]{
	Identity: control.Identity{Name: name, Component: name},
	For: kinds.Nodes.Only(func(old, cur *corev1.Node) bool {
		return !equality.Semantic.DeepEqual(noExecuteTaints(old), noExecuteTaints(cur))
	}),
	Uses: []control.Access{kinds.Pods.Read(control.Delete), kinds.Pods.Subresource("status", control.Update)},
	Plan: plan,
}

// A taintedNode is what the controller remembers of a node between reconciles.
type taintedNode struct {
	// since has the start of each taint, by its key. Only for one without timeAdded is this the sole record.
	since map[string]time.Time
	// pendingEviction are the Pods whose tolerationSeconds were counting down.
	pendingEviction sets.Set[types.UID]
}

func plan(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	last, _ := control.Recall[taintedNode](v)
	taints := noExecuteTaints(node)
	if len(taints) == 0 && len(last.pendingEviction) == 0 {
		return p
	}
	next := taintedNode{since: startTimes(taints, last.since, v.Now()), pendingEviction: sets.New[types.UID]()}
	for _, pod := range kinds.PodsByNode.Get(v, node.Name) {
		if pod.DeletionTimestamp != nil {
			continue
		}
		deadline, limited := evictionTime(pod, taints, next.since)
		switch {
		case limited && v.Reached(deadline):
			p.Add(evict(pod, v.Now()))
		case limited:
			next.pendingEviction.Insert(pod.UID)
			p.WaitFor(kinds.Pods.Ref(pod))
		case last.pendingEviction.Has(pod.UID):
			p.Events = append(p.Events, event(pod, "Cancelling deletion of"))
		}
	}
	if len(taints) > 0 {
		p.Why = fmt.Sprintf("it has the taint %s: %d Pods must go now, and %d when their tolerations run out",
			taints[0].ToString(), len(p.Writes), len(next.pendingEviction))
	}
	p.Memory = control.Remember(next)
	return p
}

// noExecuteTaints returns the NoExecute taints that count.
func noExecuteTaints(node *corev1.Node) (taints []corev1.Taint) {
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectNoExecute && !isStale(taint, node) {
			taints = append(taints, taint)
		}
	}
	return taints
}

// isStale reports whether the taint is for an outage that has ended. If the node came back while
// no controller ran, an overdue eviction would race with the taint's removal.
func isStale(taint corev1.Taint, node *corev1.Node) bool {
	if taint.TimeAdded == nil || taint.Key != corev1.TaintNodeNotReady && taint.Key != corev1.TaintNodeUnreachable {
		return false
	}
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue &&
			c.LastTransitionTime.After(taint.TimeAdded.Time)
	})
}

// evict first sets the DisruptionTarget condition, and deletes the Pod in the next reconcile, so that whoever sees the
// deletion also sees its reason.
func evict(pod *corev1.Pod, now time.Time) control.Write {
	if podstate.Disrupted(pod) {
		return kinds.Pods.Delete(pod).OnSuccess(event(pod, "Marking for deletion"))
	}
	return kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) {
		podstate.MarkDisrupted(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", now)
	})
}

func event(pod *corev1.Pod, action string) control.Event {
	e := control.Normal("TaintManagerEviction", fmt.Sprintf("%s Pod %s/%s", action, pod.Namespace, pod.Name))
	e.About = kinds.Pods.Ref(pod)
	return e
}
