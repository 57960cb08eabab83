package nodelifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/topology"
)

const (
	excludeLabel = "node.kubernetes.io/exclude-disruption"
	// fewestUnhealthy is how many nodes must be down before their share of a zone matters.
	fewestUnhealthy = 3
)

// counts reports whether the node's health says something about its zone's.
func counts(node *corev1.Node) bool {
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

func intoZones(nodes []*corev1.Node) (zones []*zone) {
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
	case !counts(node):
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

// isBlackout reports whether every node is down. The likelier cause is that the control plane is cut off.
func isBlackout(zones []*zone) bool {
	return slices.ContainsFunc(zones, func(z *zone) bool { return z.unready > 0 }) &&
		!slices.ContainsFunc(zones, func(z *zone) bool { return z.ready > 0 })
}

// interval returns the least time between two taints in the zone. A zone that is down altogether
// has the normal rate, so that its Pods move to the others.
func (o Options) interval(z *zone) (interval time.Duration, allowed bool) {
	size := z.ready + z.unready
	var rate float64
	if z.ready == 0 || z.unready < fewestUnhealthy || float64(z.unready)/float64(size) < o.UnhealthyZoneThreshold {
		rate = o.EvictionRate
	} else if size > o.LargeZoneThreshold {
		rate = o.SecondaryEvictionRate
	}
	const longest = 100 * 365 * 24 * time.Hour // so that a tiny rate cannot overflow
	return time.Duration(min(float64(time.Second)/rate, float64(longest))), rate > 0
}

// A zonePace spaces out one zone's taints.
type zonePace struct {
	// tainted is the time of the latest taint that was seen. The nodes tell it after a restart, and
	// memory tells it after that node has recovered or gone.
	tainted time.Time
	// turn names the node that was last chosen.
	turn      string
	turnBegan time.Time
}

func (p zonePace) seeing(z *zone, now time.Time) zonePace {
	for _, taint := range z.taints {
		if added := taint.TimeAdded; added != nil && added.After(p.tainted) && !added.After(now) {
			p.tainted = added.Time
		}
	}
	return p
}

// take chooses the next node. One whose write fails keeps its turn for an interval, in which that
// write may yet land, and then goes to the back, so that it holds up no other.
func (p zonePace) take(waiting []*corev1.Node, now time.Time, interval time.Duration) (*corev1.Node, zonePace) {
	if i := slices.IndexFunc(waiting, func(n *corev1.Node) bool { return n.Name == p.turn }); i >= 0 && now.Sub(p.turnBegan) < interval {
		return waiting[i], p
	}
	node := waiting[max(0, slices.IndexFunc(waiting, func(n *corev1.Node) bool { return n.Name > p.turn }))]
	p.turn, p.turnBegan = node.Name, now
	return node, p
}
