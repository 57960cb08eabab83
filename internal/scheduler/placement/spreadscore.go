package placement

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// The skews within which Pods are spread if they ask for nothing themselves.
const (
	defaultNodeSkew = 3
	defaultZoneSkew = 5
)

// spreadScores is highest where the fewest matching Pods are, and zero for a node that lacks a topology key.
func (c *Cluster) spreadScores(pod *Pod, nodes []*node) []float64 {
	costs, unranked := make([]float64, len(nodes)), math.Inf(1)
	switch {
	case pod.spreadsAmongSiblings():
		addSystemCosts(costs, nodes, c.podIndex.siblings[pod.controller])
	case pod.profile.SystemSpread && len(pod.Spec.TopologySpreadConstraints) == 0 && len(pod.softSpreads) > 0:
		addSystemCosts(costs, nodes, c.countByNodeAndZone(pod.softSpreads[0].scope))
	default:
		for i, n := range nodes {
			if !hasAllKeys(n, pod.softSpreads) {
				costs[i] = unranked
			}
		}
		for _, s := range pod.softSpreads {
			domainOf := func(n *node) (string, bool) { return n.domain(s.TopologyKey) }
			addSpreadCosts(costs, nodes, domainOf, s.MaxSkew, c.countByDomain(pod, s, pod.softSpreads))
		}
	}
	least, most := slices.Min(costs), 0.0
	for _, value := range costs {
		if value != unranked {
			most = max(most, value)
		}
	}
	for i, value := range costs {
		switch {
		case value == unranked:
			costs[i] = 0
		case most == 0:
			costs[i] = 1
		default:
			costs[i] = (most + least - value) / most
		}
	}
	return costs
}

// addSystemCosts adds the costs of the built-in constraints. Each node is its own domain, even without a hostname label.
func addSystemCosts(costs []float64, nodes []*node, peers siblingCounts) {
	if len(peers.byNode) == 0 {
		return
	}
	for i, n := range nodes {
		costs[i] += spreadCost(peers.byNode[n], len(nodes), defaultNodeSkew)
	}
	if slices.ContainsFunc(nodes, func(n *node) bool { return n.zone != "" }) {
		addSpreadCosts(costs, nodes, func(n *node) (string, bool) { return n.zone, n.zone != "" }, defaultZoneSkew, peers.byZone)
	}
}

// addSpreadCosts adds one constraint's cost to each node. Nodes of infinite cost do not count as domains.
func addSpreadCosts(
	costs []float64, nodes []*node, domainOf func(*node) (string, bool), maxSkew int32, byDomain map[string]int,
) {
	domains := sets.New[string]()
	for i, n := range nodes {
		if domain, _ := domainOf(n); !math.IsInf(costs[i], 1) {
			domains.Insert(domain)
		}
	}
	for i, n := range nodes {
		if domain, has := domainOf(n); has {
			costs[i] += spreadCost(byDomain[domain], len(domains), maxSkew)
		}
	}
}

// spreadCost weighs a Pod more where there are many domains to choose from. A large maxSkew evens the nodes out.
func spreadCost(pods, domains int, maxSkew int32) float64 {
	if pods == 0 { // as on most nodes
		return float64(maxSkew - 1)
	}
	return float64(pods)*math.Log(float64(domains+2)) + float64(maxSkew-1)
}
