package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// best returns the node with the highest weighted sum of scores, each between 0 and 1. A tie goes to the first by name.
func (s *search) best(nodes []*node) *node {
	if len(nodes) == 1 {
		return nodes[0]
	}
	totals := make([]float64, len(nodes))
	for plugin, weight := range s.pod.profile.Weights {
		if weight > 0 {
			for i, score := range s.scores(Plugin(plugin), nodes) {
				totals[i] += weight * score
			}
		}
	}
	top := 0
	for i, total := range totals {
		if total > totals[top] || total == totals[top] && nodes[i].name < nodes[top].name {
			top = i
		}
	}
	return nodes[top]
}

// scores returns nil if a plugin has nothing to say about the Pod.
func (s *search) scores(plugin Plugin, nodes []*node) []float64 {
	pod := s.pod
	switch plugin {
	case TaintToleration:
		scores := normalizeByMax(scoreEach(nodes, func(n *node) float64 { return float64(pod.softTaints(n)) }))
		for i := range scores {
			scores[i] = 1 - scores[i]
		}
		return scores
	case NodeAffinity:
		if preferences := pod.preferredNodes(); len(preferences) > 0 {
			return normalizeByMax(scoreEach(nodes, func(n *node) (score float64) {
				for _, terms := range preferences {
					score += float64(terms.Score(n.object))
				}
				return score
			}))
		}
	case PodTopologySpread:
		return s.spreadScores(pod, nodes)
	case InterPodAffinity:
		if weights := s.affinityWeights(pod); len(weights) > 0 {
			return normalizeByRange(scoreEach(nodes, func(n *node) float64 { return float64(weights.around(n)) }))
		}
	case NodeResourcesFit:
		return scoreEach(nodes, s.utilizationScore)
	case NodeResourcesBalancedAllocation:
		return scoreEach(nodes, s.balanceScore)
	case ImageLocality:
		return s.imageScores(pod, nodes)
	case DynamicResources:
		return s.preferenceScores(nodes)
	case VolumeBinding:
		if len(s.volumes.delayed) > 0 {
			return scoreEach(nodes, s.storageScore)
		}
	}
	return nil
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

// preferredNodes returns the node preferences of the Pod and of its profile. It leaves out malformed ones.
func (p *Pod) preferredNodes() (all []*nodeaffinity.PreferredSchedulingTerms) {
	if p.profile.PreferredNodes != nil {
		all = append(all, p.profile.PreferredNodes)
	}
	affinity := p.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil ||
		len(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
		return all
	}
	terms, err := nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	if err != nil {
		return all
	}
	return append(all, terms)
}

// hasNodePreferences reports whether the Pod prefers certain nodes, which a search that ends early could miss.
func (p *Pod) hasNodePreferences() bool {
	return len(p.preferredNodes()) > 0 || slices.ContainsFunc(p.preferredTerms, func(t term) bool { return t.weight > 0 })
}
