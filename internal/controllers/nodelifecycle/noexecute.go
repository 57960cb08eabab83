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

// noExecuteTainter gives the NoExecute taint to nodes that are down, at each zone's eviction rate.
func (o Options) noExecuteTainter() control.Runner {
	return control.Controller[*control.Cluster]{
		Identity: identity("nodelifecycle-zones"),
		For:      control.WholeCluster,
		Uses:     []control.Access{kinds.Nodes.Read(control.Update), kinds.Leases.Read()},
		Plan:     o.planNoExecuteTaints,
	}
}

var nodeHealth = kinds.Nodes.Only(func(old, cur *corev1.Node) bool {
	return readinessChanged(old, cur) || countsForZone(old) != countsForZone(cur) ||
		topology.GetZoneKey(old) != topology.GetZoneKey(cur) ||
		!slices.EqualFunc(evictionTaints(old), evictionTaints(cur), func(a, b corev1.Taint) bool { return a.Key == b.Key })
})

func isEvictionTaint(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute &&
		(taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable)
}

func evictionTaints(node *corev1.Node) (taints []corev1.Taint) {
	for _, taint := range node.Spec.Taints {
		if isEvictionTaint(taint) {
			taints = append(taints, taint)
		}
	}
	return taints
}

// evictionState is what noExecuteTainter remembers between reconciles.
type evictionState struct {
	fullDisruption bool
	resumeAt       time.Time // when tainting resumes after a full disruption
	zones          map[string]zoneLimiter
}

func (o Options) planNoExecuteTaints(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	nodes := nodeHealth.List(v, "", labels.Everything())
	zones := groupByZone(nodes)
	last, _ := control.Recall[evictionState](v)
	next := evictionState{fullDisruption: isFullDisruption(zones), resumeAt: last.resumeAt, zones: map[string]zoneLimiter{}}
	if last.fullDisruption && !next.fullDisruption { // the first node is back, and the others get time to follow
		next.resumeAt = v.Now().Add(o.GracePeriod)
	}
	for _, node := range nodes {
		p.Add(correctTaints(node, next.fullDisruption)...)
	}
	for _, z := range zones {
		limiter := last.zones[z.key].observe(z, v.Now())
		interval, allowed := o.interval(z)
		if len(z.waiting) > 0 && allowed && !next.fullDisruption && v.Reached(next.resumeAt) &&
			v.Reached(limiter.tainted.Add(interval)) && !o.mayBeCutOff(v, z.waiting, nodes) {
			var node *corev1.Node
			node, limiter = limiter.take(z.waiting, v.Now(), interval)
			p.Add(setEvictionTaints(node, evictionTaint(node, &metav1.Time{Time: v.Now()})))
		}
		next.zones[z.key] = limiter
		for _, node := range z.waiting {
			p.WaitFor(kinds.Nodes.Ref(node))
		}
	}
	switch {
	case next.fullDisruption:
		p.Why = "no node is ready, so the fault may be the control plane's, and nothing is evicted"
	case len(p.Waiting) > 0:
		p.Why = fmt.Sprintf("%d nodes are down and wait for their zone's eviction rate", len(p.Waiting))
	}
	p.Memory = control.Remember(next)
	return p
}

// mayBeCutOff reports whether the waiting nodes may only be the first of all to be found silent. Nodes that lose the
// control plane together are noticed up to one heartbeat apart, and a Pod with a short toleration would be evicted in
// between. A recent heartbeat of a ready node rules that out. It is dated by that node's clock, so the wait also ends
// after one grace period, by when every silent node has been noticed.
func (o Options) mayBeCutOff(v control.View, waiting, nodes []*corev1.Node) bool {
	for _, node := range nodes {
		ready := readiness(node)
		if ready.Status != corev1.ConditionTrue {
			continue
		}
		recently := v.Now().Add(-o.GracePeriod / 2)
		lease, found := kinds.Leases.Get(v, corev1.NamespaceNodeLease, node.Name)
		renewed := found && lease.Spec.RenewTime != nil && lease.Spec.RenewTime.After(recently)
		if renewed || ready.LastHeartbeatTime.After(recently) {
			return false
		}
	}
	return !slices.ContainsFunc(waiting, func(node *corev1.Node) bool {
		ready := readiness(node)
		return ready.Status != corev1.ConditionUnknown || v.Reached(ready.LastTransitionTime.Add(o.GracePeriod))
	})
}

// correctTaints removes a NoExecute taint, or swaps not-ready and unreachable. Neither is rate limited.
func correctTaints(node *corev1.Node, fullDisruption bool) []control.Write {
	taints := evictionTaints(node)
	switch {
	case len(taints) == 0:
		return nil
	case fullDisruption || readiness(node).Status == corev1.ConditionTrue:
		return []control.Write{setEvictionTaints(node)}
	case !isDown(node):
		return nil
	}
	// timeAdded carries over, or a node that flaps between the two states would never lose its Pods.
	if due := evictionTaint(node, taints[0].TimeAdded); len(taints) > 1 || taints[0].Key != due.Key {
		return []control.Write{setEvictionTaints(node, due)}
	}
	return nil
}

func evictionTaint(node *corev1.Node, since *metav1.Time) corev1.Taint {
	return corev1.Taint{
		Key: taintFor[conditionState{corev1.NodeReady, readiness(node).Status}], Effect: corev1.TaintEffectNoExecute,
		TimeAdded: since,
	}
}

func setEvictionTaints(node *corev1.Node, taints ...corev1.Taint) control.Write {
	return kinds.Nodes.Update(node, func(node *corev1.Node) {
		node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, isEvictionTaint), taints...)
	})
}
