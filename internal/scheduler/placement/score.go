package placement

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// best returns the node with the highest weighted sum of scores, each between 0 and 1. The weights are
// upstream's defaults. A tie goes to the first by name.
func (c *Cluster) best(pod *Pod, nodes []*node) *node {
	if len(nodes) == 1 {
		return nodes[0]
	}
	totals := make([]float64, len(nodes))
	add := func(weight float64, scores []float64) {
		for i, score := range scores {
			totals[i] += weight * score
		}
	}
	add(-3, normalizeByMax(scoreEach(nodes, func(n *node) float64 { return float64(pod.softTaints(n)) })))
	if preferred := pod.preferredNodes(); preferred != nil {
		add(2, normalizeByMax(scoreEach(nodes, func(n *node) float64 { return float64(preferred.Score(n.object)) })))
	}
	add(2, c.spreadScores(pod, nodes))
	if weights := c.affinityWeights(pod); len(weights) > 0 {
		add(2, normalizeByRange(scoreEach(nodes, func(n *node) float64 { return float64(weights.around(n)) })))
	}
	add(1, scoreEach(nodes, pod.resourceScore))

	top := 0
	for i, total := range totals {
		if total > totals[top] || total == totals[top] && nodes[i].name < nodes[top].name {
			top = i
		}
	}
	return nodes[top]
}

func scoreEach(nodes []*node, score func(*node) float64) []float64 {
	scores := make([]float64, len(nodes))
	for i, n := range nodes {
		scores[i] = score(n)
	}
	return scores
}

// normalizeByMax scales values that are not negative, so that the greatest is 1.
func normalizeByMax(values []float64) []float64 {
	if most := slices.Max(values); most > 0 {
		for i := range values {
			values[i] /= most
		}
	}
	return values
}

// normalizeByRange scales values so that the least is 0 and the greatest 1.
func normalizeByRange(values []float64) []float64 {
	least := slices.Min(values)
	for i := range values {
		values[i] -= least
	}
	return normalizeByMax(values)
}

// softTaints counts the PreferNoSchedule taints that the Pod does not tolerate.
func (p *Pod) softTaints(n *node) (count int) {
	if n.unrestricted {
		return 0
	}
	for i := range n.object.Spec.Taints {
		if taint := &n.object.Spec.Taints[i]; taint.Effect == corev1.TaintEffectPreferNoSchedule && !p.tolerates(taint) {
			count++
		}
	}
	return count
}

// preferredNodes returns nil for a Pod with no preference, or with a malformed one.
func (p *Pod) preferredNodes() *nodeaffinity.PreferredSchedulingTerms {
	affinity := p.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil ||
		len(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
		return nil
	}
	terms, _ := nodeaffinity.NewPreferredSchedulingTerms(
		affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	return terms
}

// hasNodePreferences reports whether the Pod prefers certain nodes, which a search that ends early could miss.
func (p *Pod) hasNodePreferences() bool {
	return p.preferredNodes() != nil || slices.ContainsFunc(p.preferredTerms, func(t term) bool { return t.weight > 0 })
}

// What a container without a request is taken to use.
const (
	defaultMilliCPURequest = 100
	defaultMemoryRequest   = 200 << 20
)

// resourceScore is the sum of two scores: for the resources that the Pod would leave free (upstream's LeastAllocated),
// and for using equal shares of CPU and memory (BalancedAllocation).
func (p *Pod) resourceScore(n *node) float64 {
	bareCPU, paddedCPU := p.shareOf(n, cpu, defaultMilliCPURequest*float64(n.missingRequests.cpu+p.missingRequests.cpu))
	bareMemory, paddedMemory := p.shareOf(n, memory,
		defaultMemoryRequest*float64(n.missingRequests.memory+p.missingRequests.memory))
	free, balance := 1-(paddedCPU+paddedMemory)/2, 1.0
	if p.requests.common[cpu]+p.requests.common[memory] > 0 {
		balance -= math.Abs(bareCPU-bareMemory) / 2
	}
	// The Pod count breaks ties, as between nodes that report no allocatable resources.
	const slight = 1e-6
	return free + balance - slight*float64(n.used.common[podCount])
}

// shareOf returns the fraction of a resource that would be requested with the Pod on the node, without and with the
// default requests.
func (p *Pod) shareOf(n *node, resource int, defaults float64) (bare, padded float64) {
	requested, total := float64(n.used.common[resource]+p.requests.common[resource]), float64(n.allocatable.common[resource])
	if total == 0 {
		return 1, 1
	}
	return min(requested/total, 1), min((requested+defaults)/total, 1)
}
