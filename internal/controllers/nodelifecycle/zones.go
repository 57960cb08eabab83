package nodelifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/topology"
)

const (
	excludeLabel = "node.kubernetes.io/exclude-disruption"
	// minUnhealthyNodes is how many nodes must be down before their share of a zone matters.
	minUnhealthyNodes = 3
)

// countsForZone reports whether the node's health says something about its zone's.
func countsForZone(node *corev1.Node) bool {
	_, excluded := node.Labels[excludeLabel]
	return !excluded
}

// A zone is the nodes with the same region and zone labels. Those with neither are one zone too.
type zone struct {
	key            string
	ready, unready int
	waiting        []*corev1.Node // down and not yet tainted, by name
	taints         []corev1.Taint
}

func groupByZone(nodes []*corev1.Node) (zones []*zone) {
	byKey := map[string]*zone{}
	for _, node := range nodes {
		key := topology.GetZoneKey(node)
		if byKey[key] == nil {
			byKey[key] = &zone{key: key}
			zones = append(zones, byKey[key])
		}
		byKey[key].add(node)
	}
	return zones
}

func (z *zone) add(node *corev1.Node) {
	switch {
	case !countsForZone(node):
	case readiness(node).Status == corev1.ConditionTrue:
		z.ready++
	default:
		z.unready++
	}
	taints := evictionTaints(node)
	z.taints = append(z.taints, taints...)
	if len(taints) == 0 && isDown(node) {
		z.waiting = append(z.waiting, node)
	}
}

// isFullDisruption reports whether every node is down. The likelier cause is then that the control plane is cut off.
func isFullDisruption(zones []*zone) bool {
	return slices.ContainsFunc(zones, func(z *zone) bool { return z.unready > 0 }) &&
		!slices.ContainsFunc(zones, func(z *zone) bool { return z.ready > 0 })
}

// interval returns the least time between two taints in the zone. A zone that is down altogether
// has the normal rate, so that its Pods move to the others.
func (o Options) interval(z *zone) (interval time.Duration, allowed bool) {
	size := z.ready + z.unready
	var rate float64
	if z.ready == 0 || z.unready < minUnhealthyNodes || float64(z.unready)/float64(size) < o.UnhealthyZoneThreshold {
		rate = o.EvictionRate
	} else if size > o.LargeZoneThreshold {
		rate = o.SecondaryEvictionRate
	}
	const longest = 100 * 365 * 24 * time.Hour // so that a tiny rate cannot overflow
	return time.Duration(min(float64(time.Second)/rate, float64(longest))), rate > 0
}

// A zoneLimiter limits the rate of NoExecute taints in one zone.
type zoneLimiter struct {
	// tainted is the time of the latest taint that was seen. After a restart it is recovered from the nodes' taints. It
	// is also remembered, since that node may recover or be deleted.
	tainted time.Time
	// chosen names the node that was last chosen.
	chosen   string
	chosenAt time.Time
}

func (p zoneLimiter) observe(z *zone, now time.Time) zoneLimiter {
	for _, taint := range z.taints {
		if added := taint.TimeAdded; added != nil && added.After(p.tainted) && !added.After(now) {
			p.tainted = added.Time
		}
	}
	return p
}

// take chooses the next node to taint. A node whose update fails stays chosen for one interval, during which that
// update may still be stored. Then the next node by name is chosen, so that one node cannot block the others.
func (p zoneLimiter) take(waiting []*corev1.Node, now time.Time, interval time.Duration) (*corev1.Node, zoneLimiter) {
	if i := slices.IndexFunc(waiting, func(n *corev1.Node) bool { return n.Name == p.chosen }); i >= 0 &&
		now.Sub(p.chosenAt) < interval {
		return waiting[i], p
	}
	node := waiting[max(0, slices.IndexFunc(waiting, func(n *corev1.Node) bool { return n.Name > p.chosen }))]
	p.chosen, p.chosenAt = node.Name, now
	return node, p
}
