package placement

import (
	"math"
	"slices"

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

// parseSpreads leaves out a malformed constraint, and notes it in the Pod.
func (p *Pod) parseSpreads() {
	for _, constraint := range p.Spec.TopologySpreadConstraints {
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
		default:
			p.hardSpreads = append(p.hardSpreads, s)
		}
	}
}

func (c *Cluster) counts(s spread, pod look) bool {
	return !pod.terminating && c.includes(s.scope, pod)
}

// takesIn applies a constraint's node inclusion policies.
func (p *Pod) takesIn(s spread, n *node) bool {
	byAffinity := ptr.Deref(s.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
	byTaints := ptr.Deref(s.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
	return (!byAffinity || p.selects(n)) && (!byTaints || !p.isRepelledBy(n))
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
	for f := range c.flocksIn(s.scope) {
		for n, members := range f.members {
			if domain, _ := n.domain(s.TopologyKey); !f.terminating && hasAllKeys(n, all) && pod.takesIn(s, n) {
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
	if c.counts(s, pod.look) {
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
	question := s.TopologyKey
	for _, other := range pod.hardSpreads {
		question += " " + other.TopologyKey
	}
	byKeys := pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil
	byKeys = byKeys && len(pod.Spec.NodeSelector) == 0 && ptr.Deref(s.NodeTaintsPolicy, "") != corev1.NodeInclusionPolicyHonor
	if known, asked := c.domains[question]; asked && byKeys {
		return known
	}
	seen := sets.New[string]()
	for _, n := range c.nodes {
		if domain, _ := n.domain(s.TopologyKey); !seen.Has(domain) && hasAllKeys(n, pod.hardSpreads) && pod.takesIn(s, n) {
			seen.Insert(domain)
			domains = append(domains, domain)
		}
	}
	if byKeys {
		if c.domains == nil {
			c.domains = map[string][]string{}
		}
		c.domains[question] = domains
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
		if domain, has := n.domain(k.TopologyKey); has && s.counts(k.spread, other.look) {
			k.byDomain[domain] += delta
		}
	}
}

// topologySpread refuses a node whose domain would get too far ahead of the emptiest.
func (s *search) topologySpread(n *node) refusal {
	for _, k := range s.skews {
		switch domain, has := n.domain(k.TopologyKey); {
		case !has:
			return refuse("node(s) didn't match pod topology spread constraints (missing required label)", 0)
		case !k.allows(domain):
			return refuse("node(s) didn't match pod topology spread constraints", byNeighbours|curable)
		}
	}
	return refusal{}
}

// The skews within which a controller's Pods are spread if they ask for nothing themselves.
const (
	defaultNodeSkew = 3
	defaultZoneSkew = 5
)

// spreadScores is highest where the fewest like Pods are, and zero for a node that lacks a topology key.
func (c *Cluster) spreadScores(pod *Pod, nodes []*node) []float64 {
	crowding, unranked := make([]float64, len(nodes)), math.Inf(1)
	for i, n := range nodes {
		if !hasAllKeys(n, pod.softSpreads) {
			crowding[i] = unranked
		}
	}
	for _, s := range pod.softSpreads {
		addCrowding(crowding, nodes, func(n *node) (string, bool) { return n.domain(s.TopologyKey) }, s.MaxSkew, c.countByDomain(pod, s, pod.softSpreads))
	}
	if siblings := c.census.siblings[pod.controller]; len(pod.Spec.TopologySpreadConstraints) == 0 && len(siblings.byNode) > 0 {
		for i, n := range nodes { // each is its own domain, even without a hostname label
			crowding[i] = crowdingOf(siblings.byNode[n], len(nodes), defaultNodeSkew)
		}
		if slices.ContainsFunc(nodes, func(n *node) bool { return n.zone != "" }) {
			addCrowding(crowding, nodes, func(n *node) (string, bool) { return n.zone, n.zone != "" }, defaultZoneSkew, siblings.byZone)
		}
	}
	least, most := slices.Min(crowding), 0.0
	for _, value := range crowding {
		if value != unranked {
			most = max(most, value)
		}
	}
	for i, value := range crowding {
		switch {
		case value == unranked:
			crowding[i] = 0
		case most == 0:
			crowding[i] = 1
		default:
			crowding[i] = (most + least - value) / most
		}
	}
	return crowding
}

// addCrowding passes over the nodes whose crowding is infinite.
func addCrowding(crowding []float64, nodes []*node, domainOf func(*node) (string, bool), maxSkew int32, byDomain map[string]int) {
	domains := sets.New[string]()
	for i, n := range nodes {
		if domain, _ := domainOf(n); !math.IsInf(crowding[i], 1) {
			domains.Insert(domain)
		}
	}
	for i, n := range nodes {
		if domain, has := domainOf(n); has {
			crowding[i] += crowdingOf(byDomain[domain], len(domains), maxSkew)
		}
	}
}

// crowdingOf weighs a Pod more where there are many domains to choose from. A large skew evens the nodes out.
func crowdingOf(pods, domains int, maxSkew int32) float64 {
	if pods == 0 { // as on most nodes
		return float64(maxSkew - 1)
	}
	return float64(pods)*math.Log(float64(domains+2)) + float64(maxSkew-1)
}
