package placement

import (
	"errors"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// A term is one rule of Pod affinity or anti-affinity.
type term struct {
	scope
	topologyKey string
	// weight is positive for affinity and negative for preferred anti-affinity.
	weight int
	// id is the same for terms that mean the same.
	id string
}

// The weights of required terms.
const (
	// hardAntiAffinityWeight marks required anti-affinity, which filters nodes and has no part in the score.
	hardAntiAffinityWeight = 0
	// hardAffinityWeight marks required affinity, whose weight in the score is the profile's. No preference has it.
	hardAffinityWeight = math.MaxInt32
)

func (p *Pod) parseAffinity() {
	if p.Spec.Affinity == nil {
		return
	}
	if affinity := p.Spec.Affinity.PodAffinity; affinity != nil {
		for _, required := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
			p.requiredAffinity = p.appendTerm(p.requiredAffinity, required, hardAffinityWeight)
		}
		for _, preferred := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			p.preferredTerms = p.appendTerm(p.preferredTerms, preferred.PodAffinityTerm, int(preferred.Weight))
		}
	}
	if antiAffinity := p.Spec.Affinity.PodAntiAffinity; antiAffinity != nil {
		for _, required := range antiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			p.requiredAntiAffinity = p.appendTerm(p.requiredAntiAffinity, required, hardAntiAffinityWeight)
		}
		for _, preferred := range antiAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
			p.preferredTerms = p.appendTerm(p.preferredTerms, preferred.PodAffinityTerm, -int(preferred.Weight))
		}
	}
}

// appendTerm leaves out a malformed term, and notes it in the Pod. The API server has already merged
// matchLabelKeys and mismatchLabelKeys into the selector.
func (p *Pod) appendTerm(terms []term, spec corev1.PodAffinityTerm, weight int) []term {
	pods, podsErr := metav1.LabelSelectorAsSelector(spec.LabelSelector)
	namespaces, namespacesErr := metav1.LabelSelectorAsSelector(spec.NamespaceSelector)
	if err := errors.Join(podsErr, namespacesErr); err != nil {
		p.malformed = err
		return terms
	}
	t := term{scope: scope{pods: pods, namespaces: spec.Namespaces}, topologyKey: spec.TopologyKey, weight: weight}
	if spec.NamespaceSelector != nil {
		t.namespaceSelector = namespaces
	} else if len(spec.Namespaces) == 0 {
		t.namespaces = []string{p.Namespace}
	}
	t.id = fmt.Sprintf("%s %d %q %s %s", t.topologyKey, weight, t.namespaces, selectorKey(pods), selectorKey(namespaces))
	return append(terms, t)
}

// selectorKey returns a string that identifies a selector. String alone is the same for Everything and Nothing.
func selectorKey(selector labels.Selector) string {
	return fmt.Sprintf("%t(%s)", selector.Empty(), selector)
}

// affinityCounts counts, by topology domain, the placed Pods that matter to one Pod's required affinity.
type affinityCounts struct {
	affinity             domainCounts // those that all its affinity terms select
	antiAffinity         domainCounts // those that one of its anti-affinity terms selects
	existingAntiAffinity domainCounts // those whose own anti-affinity selects it
}

func (c *Cluster) affinityCountsOf(pod *Pod) affinityCounts {
	termCounts := affinityCounts{domainCounts{}, domainCounts{}, domainCounts{}}
	if len(pod.requiredAffinity) > 0 {
		for g := range c.groupsIn(pod.requiredAffinity[0].scope) {
			if c.allSelect(pod.requiredAffinity, g.attributes) {
				for _, t := range pod.requiredAffinity {
					termCounts.affinity.addAll(g.members, t.topologyKey, 1)
				}
			}
		}
	}
	for _, t := range pod.requiredAntiAffinity {
		for g := range c.groupsIn(t.scope) {
			termCounts.antiAffinity.addAll(g.members, t.topologyKey, 1)
		}
	}
	for r := range c.termsSelecting(pod) {
		if r.weight == hardAntiAffinityWeight {
			termCounts.existingAntiAffinity.addAll(r.holders, r.topologyKey, 1)
		}
	}
	return termCounts
}

func (c *Cluster) allSelect(terms []term, pod attributes) bool {
	return !slices.ContainsFunc(terms, func(t term) bool { return !c.includes(t.scope, pod) })
}

func (c *Cluster) anySelects(terms []term, pod attributes) bool {
	return slices.ContainsFunc(terms, func(t term) bool { return c.includes(t.scope, pod) })
}

// countAffinity updates the affinityCounts as if another Pod were added to a node or removed from it.
func (s *search) countAffinity(other *Pod, n *node, delta int) {
	if s.allSelect(s.pod.requiredAffinity, other.attributes) {
		for _, t := range s.pod.requiredAffinity {
			s.termCounts.affinity.add(n, t.topologyKey, delta)
		}
	}
	for _, t := range s.pod.requiredAntiAffinity {
		if s.includes(t.scope, other.attributes) {
			s.termCounts.antiAffinity.add(n, t.topologyKey, delta)
		}
	}
	for _, t := range other.requiredAntiAffinity {
		if s.includes(t.scope, s.pod.attributes) {
			s.termCounts.existingAntiAffinity.add(n, t.topologyKey, delta)
		}
	}
}

func (s *search) podAffinity(n *node) filterResult {
	switch {
	case !s.satisfiesAffinity(n):
		return reject("node(s) didn't match pod affinity rules", dependsOnOtherPods)
	case s.termCounts.antiAffinity.around(n) > 0:
		return reject("node(s) didn't match pod anti-affinity rules", dependsOnOtherPods|preemptionMayHelp)
	case s.termCounts.existingAntiAffinity.around(n) > 0:
		return reject("node(s) didn't satisfy existing pods anti-affinity rules", dependsOnOtherPods|preemptionMayHelp)
	}
	return filterResult{}
}

func (s *search) satisfiesAffinity(n *node) bool {
	for _, t := range s.pod.requiredAffinity {
		if _, has := n.domain(t.topologyKey); !has || s.termCounts.affinity.in(n, t.topologyKey) == 0 && !s.isFirstOfGroup() {
			return false
		}
	}
	return true
}

// isFirstOfGroup reports whether no placed Pod satisfies the Pod's affinity, but the Pod itself does. It may then go
// anywhere, or else a group of Pods with affinity to each other could never start.
func (s *search) isFirstOfGroup() bool {
	for _, found := range s.termCounts.affinity {
		if len(found) > 0 {
			return false
		}
	}
	return s.allSelect(s.pod.requiredAffinity, s.pod.attributes)
}

// affinityWeights sums, by topology domain, the Pod's preferences for other Pods and theirs for it.
func (c *Cluster) affinityWeights(pod *Pod) domainCounts {
	if pod.profile.IgnoresPreferredTermsOfExistingPods && len(pod.preferredTerms) == 0 {
		return nil
	}
	weights := domainCounts{}
	for _, t := range pod.preferredTerms {
		for g := range c.groupsIn(t.scope) {
			weights.addAll(g.members, t.topologyKey, t.weight)
		}
	}
	for r := range c.termsSelecting(pod) {
		weight := r.weight
		if weight == hardAffinityWeight {
			weight = pod.profile.HardPodAffinityWeight
		}
		if weight != 0 {
			weights.addAll(r.holders, r.topologyKey, weight)
		}
	}
	return weights
}

// HelpedByArrival reports whether an unschedulable Pod with [Choice.DependsOnOtherPods] may fit now that another Pod
// has been placed.
func (c *Cluster) HelpedByArrival(pod, other *Pod) bool {
	return len(pod.requiredAffinity) > 0 && c.allSelect(pod.requiredAffinity, other.attributes) ||
		slices.ContainsFunc(pod.hardSpreads, func(s spread) bool { return c.counts(s, other.attributes) })
}

// HelpedByDeparture is the same for another Pod that has left its node.
func (c *Cluster) HelpedByDeparture(pod, other *Pod) bool {
	return c.HelpedByArrival(pod, other) || c.anySelects(pod.requiredAntiAffinity, other.attributes) ||
		c.anySelects(other.requiredAntiAffinity, pod.attributes) ||
		slices.ContainsFunc(pod.Claims, func(claim types.NamespacedName) bool { return slices.Contains(other.Claims, claim) })
}
