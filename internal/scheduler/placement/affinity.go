package placement

import (
	"errors"
	"fmt"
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
	// weight is how much it draws Pods together, or if negative apart.
	weight int
	// id is the same for terms that mean the same.
	id string
}

// The weights of required terms.
const (
	// forbids marks required anti-affinity, which is no matter of degree.
	forbids = 0
	// requiredPull is how much a placed Pod's required affinity draws the Pods that it asks for.
	requiredPull = 1
)

func (p *Pod) parseAffinity() {
	if p.Spec.Affinity == nil {
		return
	}
	if affinity := p.Spec.Affinity.PodAffinity; affinity != nil {
		for _, required := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
			p.seeks = p.appendTerm(p.seeks, required, requiredPull)
		}
		for _, preferred := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			p.leanings = p.appendTerm(p.leanings, preferred.PodAffinityTerm, int(preferred.Weight))
		}
	}
	if aversion := p.Spec.Affinity.PodAntiAffinity; aversion != nil {
		for _, required := range aversion.RequiredDuringSchedulingIgnoredDuringExecution {
			p.shuns = p.appendTerm(p.shuns, required, forbids)
		}
		for _, preferred := range aversion.PreferredDuringSchedulingIgnoredDuringExecution {
			p.leanings = p.appendTerm(p.leanings, preferred.PodAffinityTerm, -int(preferred.Weight))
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
	t.id = fmt.Sprintf("%s %d %q %s %s", t.topologyKey, weight, t.namespaces, spell(pods), spell(namespaces))
	return append(terms, t)
}

// spell tells the selector of everything from that of nothing, which print alike.
func spell(selector labels.Selector) string { return fmt.Sprintf("%t(%s)", selector.Empty(), selector) }

// A neighbourhood counts, by domain, the placed Pods that bear on where one Pod may go.
type neighbourhood struct {
	sought   domainCounts // those that all its affinity terms select
	shunned  domainCounts // those that it must stay away from
	shunning domainCounts // those that must be kept away from it
}

func (c *Cluster) neighbourhoodOf(pod *Pod) neighbourhood {
	near := neighbourhood{domainCounts{}, domainCounts{}, domainCounts{}}
	if len(pod.seeks) > 0 {
		for f := range c.flocksIn(pod.seeks[0].scope) {
			if c.allSelect(pod.seeks, f.look) {
				for _, t := range pod.seeks {
					near.sought.addAll(f.members, t.topologyKey, 1)
				}
			}
		}
	}
	for _, t := range pod.shuns {
		for f := range c.flocksIn(t.scope) {
			near.shunned.addAll(f.members, t.topologyKey, 1)
		}
	}
	for r := range c.rulesOn(pod) {
		if r.weight == forbids {
			near.shunning.addAll(r.holders, r.topologyKey, 1)
		}
	}
	return near
}

func (c *Cluster) allSelect(terms []term, pod look) bool {
	return !slices.ContainsFunc(terms, func(t term) bool { return !c.includes(t.scope, pod) })
}

func (c *Cluster) anySelects(terms []term, pod look) bool {
	return slices.ContainsFunc(terms, func(t term) bool { return c.includes(t.scope, pod) })
}

// countNeighbour changes the neighbourhood as if another Pod arrived on a node or left it.
func (s *search) countNeighbour(other *Pod, n *node, delta int) {
	if s.allSelect(s.pod.seeks, other.look) {
		for _, t := range s.pod.seeks {
			s.near.sought.add(n, t.topologyKey, delta)
		}
	}
	for _, t := range s.pod.shuns {
		if s.includes(t.scope, other.look) {
			s.near.shunned.add(n, t.topologyKey, delta)
		}
	}
	for _, t := range other.shuns {
		if s.includes(t.scope, s.pod.look) {
			s.near.shunning.add(n, t.topologyKey, delta)
		}
	}
}

func (s *search) podAffinity(n *node) refusal {
	switch {
	case !s.hasCompany(n):
		return refuse("node(s) didn't match pod affinity rules", byNeighbours)
	case s.near.shunned.around(n) > 0:
		return refuse("node(s) didn't match pod anti-affinity rules", byNeighbours|curable)
	case s.near.shunning.around(n) > 0:
		return refuse("node(s) didn't satisfy existing pods anti-affinity rules", byNeighbours|curable)
	}
	return refusal{}
}

func (s *search) hasCompany(n *node) bool {
	for _, t := range s.pod.seeks {
		if _, has := n.domain(t.topologyKey); !has || s.near.sought.in(n, t.topologyKey) == 0 && !s.foundsGroup() {
			return false
		}
	}
	return true
}

// foundsGroup reports whether the Pod is the first of a group that wants to be together, with nobody to join.
func (s *search) foundsGroup() bool {
	for _, found := range s.near.sought {
		if len(found) > 0 {
			return false
		}
	}
	return s.allSelect(s.pod.seeks, s.pod.look)
}

// attraction sums, by domain, the Pod's preferences for other Pods and theirs for it.
func (c *Cluster) attraction(pod *Pod) domainCounts {
	pull := domainCounts{}
	for _, t := range pod.leanings {
		for f := range c.flocksIn(t.scope) {
			pull.addAll(f.members, t.topologyKey, t.weight)
		}
	}
	for r := range c.rulesOn(pod) {
		if r.weight != forbids {
			pull.addAll(r.holders, r.topologyKey, r.weight)
		}
	}
	return pull
}

// HelpedByArrival reports whether a Pod that awaits neighbours may fit now that another has been placed.
func (c *Cluster) HelpedByArrival(pod, other *Pod) bool {
	return len(pod.seeks) > 0 && c.allSelect(pod.seeks, other.look) ||
		slices.ContainsFunc(pod.hardSpreads, func(s spread) bool { return c.counts(s, other.look) })
}

// HelpedByDeparture is the same for another Pod that has left its node.
func (c *Cluster) HelpedByDeparture(pod, other *Pod) bool {
	return c.HelpedByArrival(pod, other) || c.anySelects(pod.shuns, other.look) || c.anySelects(other.shuns, pod.look) ||
		slices.ContainsFunc(pod.Claims, func(claim types.NamespacedName) bool { return slices.Contains(other.Claims, claim) })
}
