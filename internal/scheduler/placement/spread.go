package placement

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// A spread is a topology spread constraint.
type spread struct {
	corev1.TopologySpreadConstraint
	scope
}

// addSpread leaves out a malformed constraint, and notes it in the Pod.
func (p *Pod) addSpread(constraint corev1.TopologySpreadConstraint) {
	narrowed := constraint.LabelSelector.DeepCopy()
	for _, key := range constraint.MatchLabelKeys {
		if value, has := p.Labels[key]; has && narrowed != nil {
			narrowed.MatchExpressions = append(narrowed.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
		}
	}
	pods, err := metav1.LabelSelectorAsSelector(narrowed)
	if err == nil && pods.Empty() { // unlike in an affinity term, upstream counts no Pod for it
		pods = labels.Nothing()
	}
	switch s := (spread{constraint, scope{pods: pods, namespaces: []string{p.Namespace}}}); {
	case err != nil:
		p.malformed = err
	case constraint.WhenUnsatisfiable == corev1.ScheduleAnyway:
		p.softSpreads = append(p.softSpreads, s)
	case p.profile.filters(PodTopologySpread):
		p.hardSpreads = append(p.hardSpreads, s)
	}
}

func (c *Cluster) counts(s spread, pod attributes) bool {
	return !pod.terminating && c.includes(s.scope, pod)
}

// includesNode applies a constraint's node inclusion policies.
func (p *Pod) includesNode(s spread, n *node) bool {
	byAffinity := ptr.Deref(s.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
	byTaints := ptr.Deref(s.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
	return (!byAffinity || p.selects(n)) && (!byTaints || !p.hasUntoleratedTaint(n))
}

func hasAllKeys(n *node, spreads []spread) bool {
	for i := range spreads {
		if _, has := n.domain(spreads[i].TopologyKey); !has {
			return false
		}
	}
	return true
}

// countByDomain counts the Pods of one constraint, on the nodes that have the keys of all.
func (c *Cluster) countByDomain(pod *Pod, s spread, all []spread) map[string]int {
	counts := map[string]int{}
	for g := range c.groupsIn(s.scope) {
		for n, members := range g.members {
			if domain, _ := n.domain(s.TopologyKey); !g.terminating && hasAllKeys(n, all) && pod.includesNode(s, n) {
				counts[domain] += members
			}
		}
	}
	return counts
}

// A skew is how the Pods of a constraint that must hold are distributed.
type skew struct {
	spread
	byDomain map[string]int
	self     int // 1 if the Pod to be placed counts too
	// A search changes the count of one domain at a time, so it needs the least of all the others.
	emptiest         string
	least, nextLeast int
}

func (c *Cluster) skewOf(pod *Pod, s spread) *skew {
	k := &skew{spread: s, byDomain: c.countByDomain(pod, s, pod.hardSpreads), least: math.MaxInt32, nextLeast: math.MaxInt32}
	if c.counts(s, pod.attributes) {
		k.self = 1
	}
	domains := c.domainsOf(pod, s)
	for _, domain := range domains {
		if count := k.byDomain[domain]; count < k.least {
			k.emptiest, k.least, k.nextLeast = domain, count, k.least
		} else {
			k.nextLeast = min(k.nextLeast, count)
		}
		if k.nextLeast == 0 {
			break
		}
	}
	if len(domains) < int(ptr.Deref(s.MinDomains, 1)) {
		k.least, k.nextLeast = 0, 0
	}
	return k
}

// domainsOf returns the domains among which a constraint that must hold spreads a Pod.
func (c *Cluster) domainsOf(pod *Pod, s spread) (domains []string) {
	cacheKey := s.TopologyKey
	for _, other := range pod.hardSpreads {
		cacheKey += " " + other.TopologyKey
	}
	byKeys := pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil
	byKeys = byKeys && len(pod.Spec.NodeSelector) == 0 && ptr.Deref(s.NodeTaintsPolicy, "") != corev1.NodeInclusionPolicyHonor
	if known, asked := c.domains[cacheKey]; asked && byKeys {
		return known
	}
	seen := sets.New[string]()
	for _, n := range c.nodes {
		if domain, _ := n.domain(s.TopologyKey); !seen.Has(domain) && hasAllKeys(n, pod.hardSpreads) &&
			pod.includesNode(s, n) {
			seen.Insert(domain)
			domains = append(domains, domain)
		}
	}
	if byKeys {
		if c.domains == nil {
			c.domains = map[string][]string{}
		}
		c.domains[cacheKey] = domains
	}
	return domains
}

func (k *skew) allows(domain string) bool {
	elsewhere := k.least
	if domain == k.emptiest {
		elsewhere = k.nextLeast
	}
	return k.byDomain[domain]+k.self-elsewhere <= int(k.MaxSkew)
}

// countSpread changes the skews as if another Pod arrived on a node or left it.
func (s *search) countSpread(other *Pod, n *node, delta int) {
	for _, k := range s.skews {
		if domain, has := n.domain(k.TopologyKey); has && s.counts(k.spread, other.attributes) {
			k.byDomain[domain] += delta
		}
	}
}

// topologySpread refuses a node whose domain would get too far ahead of the emptiest.
func (s *search) topologySpread(n *node) filterResult {
	for _, k := range s.skews {
		switch domain, has := n.domain(k.TopologyKey); {
		case !has:
			return reject("node(s) didn't match pod topology spread constraints (missing required label)", 0)
		case !k.allows(domain):
			return reject("node(s) didn't match pod topology spread constraints", dependsOnOtherPods|preemptionMayHelp)
		}
	}
	return filterResult{}
}
