package nodelifecycle

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/node/topology"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// evictor gives nodes that are down the NoExecute taint that evicts their Pods, at a pace that each zone can bear.
func (o Options) evictor() control.Runner {
	return control.Controller[*control.Cluster]{
		Identity: identity("nodelifecycle-zones"),
		For:      control.WholeCluster,
		Uses:     []control.Access{kinds.Nodes.Read(control.Update)},
		Plan:     o.planEvictions,
	}
}

var nodeHealth = kinds.Nodes.Only(func(old, cur *corev1.Node) bool {
	return readinessChanged(old, cur) || counts(old) != counts(cur) || topology.GetZoneKey(old) != topology.GetZoneKey(cur) ||
		!slices.EqualFunc(evictionTaints(old), evictionTaints(cur), func(a, b corev1.Taint) bool { return a.Key == b.Key })
})

func isEvictionTaint(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute && (taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable)
}

func evictionTaints(node *corev1.Node) (taints []corev1.Taint) {
	for _, taint := range node.Spec.Taints {
		if isEvictionTaint(taint) {
			taints = append(taints, taint)
		}
	}
	return taints
}

// pacing is what the evictor remembers.
type pacing struct {
	blackout bool
	resumeAt time.Time // after a blackout
	zones    map[string]zonePace
}

func (o Options) planEvictions(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	nodes := nodeHealth.List(v, "", labels.Everything())
	zones := intoZones(nodes)
	last, _ := control.Recall[pacing](v)
	next := pacing{blackout: isBlackout(zones), resumeAt: last.resumeAt, zones: map[string]zonePace{}}
	if last.blackout && !next.blackout { // the first node is back, and the others get time to follow
		next.resumeAt = v.Now().Add(o.GracePeriod)
	}
	for _, node := range nodes {
		p.Add(correctTaints(node, next.blackout)...)
	}
	for _, z := range zones {
		pace := last.zones[z.key].seeing(z, v.Now())
		interval, allowed := o.interval(z)
		if len(z.waiting) > 0 && allowed && !next.blackout && v.Reached(next.resumeAt) && v.Reached(pace.tainted.Add(interval)) {
			var node *corev1.Node
			node, pace = pace.take(z.waiting, v.Now(), interval)
			p.Add(setEvictionTaints(node, evictionTaint(node, &metav1.Time{Time: v.Now()})))
		}
		next.zones[z.key] = pace
		for _, node := range z.waiting {
			p.WaitFor(kinds.Nodes.Ref(node))
		}
	}
	switch {
	case next.blackout:
		p.Why = "no node is ready, so the fault may be the control plane's, and nothing is evicted"
	case len(p.Waiting) > 0:
		p.Why = fmt.Sprintf("%d nodes are down and wait for their zone's eviction rate", len(p.Waiting))
	}
	p.Memory = control.Remember(next)
	return p
}

// correctTaints takes a taint off, or swaps it for the other. Neither is limited by a rate.
func correctTaints(node *corev1.Node, blackout bool) []control.Write {
	taints := evictionTaints(node)
	switch {
	case len(taints) == 0:
		return nil
	case blackout || readiness(node).Status == corev1.ConditionTrue:
		return []control.Write{setEvictionTaints(node)}
	case !isDown(node):
		return nil
	}
	// The time carries over, or a node that flaps between the two states would never lose its Pods.
	if due := evictionTaint(node, taints[0].TimeAdded); len(taints) > 1 || taints[0].Key != due.Key {
		return []control.Write{setEvictionTaints(node, due)}
	}
	return nil
}

func evictionTaint(node *corev1.Node, since *metav1.Time) corev1.Taint {
	return corev1.Taint{Key: taintFor[symptom{corev1.NodeReady, readiness(node).Status}], Effect: corev1.TaintEffectNoExecute, TimeAdded: since}
}

func setEvictionTaints(node *corev1.Node, taints ...corev1.Taint) control.Write {
	return kinds.Nodes.Update(node, func(node *corev1.Node) {
		node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, isEvictionTaint), taints...)
	})
}
