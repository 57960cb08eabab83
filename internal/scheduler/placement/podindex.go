package placement

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// A podIndex finds the placed Pods that a selector matches, and those whose own affinity terms match a given Pod. Pods
// with the same attributes are counted as one group and indexed by label, so that neither lookup scans all Pods.
type podIndex struct {
	groups      map[string]*podGroup // by attributesKey
	groupIndex  index[*podGroup]
	placedTerms map[string]*placedTerm // by term
	termIndex   index[*placedTerm]
	siblings    map[types.UID]siblingCounts // by controller, without terminating Pods
	claimUsers  counter[types.NamespacedName]
}

// attributes are the fields of a Pod that affinity terms and spread constraints select by.
type attributes struct {
	namespace   string
	labels      labels.Set
	terminating bool
}

// A podGroup is the placed Pods that have the same attributes, counted by node.
type podGroup struct {
	attributes
	members counter[*node]
}

// A placedTerm is a term of affinity or anti-affinity, and the placed Pods that have it.
type placedTerm struct {
	term
	holders      counter[*node]
	indexedUnder []indexKey
}

func newPodIndex() podIndex {
	return podIndex{
		groups: map[string]*podGroup{}, groupIndex: index[*podGroup]{}, placedTerms: map[string]*placedTerm{},
		termIndex: index[*placedTerm]{},
		siblings:  map[types.UID]siblingCounts{}, claimUsers: counter[types.NamespacedName]{},
	}
}

func (c *podIndex) count(pod *Pod, n *node, delta int) {
	c.countInGroup(pod, n, delta)
	for _, t := range slices.Concat(pod.requiredAntiAffinity, pod.requiredAffinity, pod.preferredTerms) {
		c.countTerm(t, n, delta)
	}
	for _, claim := range pod.Claims {
		c.claimUsers.add(claim, delta)
	}
	if pod.controller != "" && !pod.attributes.terminating {
		b, known := c.siblings[pod.controller]
		if !known {
			b = siblingCounts{counter[*node]{}, counter[string]{}}
			c.siblings[pod.controller] = b
		}
		b.byZone.add(n.zone, delta)
		b.byNode.add(n, delta)
		if len(b.byNode) == 0 {
			delete(c.siblings, pod.controller)
		}
	}
}

// siblingCounts counts the placed Pods of one controller, for the default topology spread.
type siblingCounts struct {
	byNode counter[*node]
	byZone counter[string]
}

// rezone changes a node's zone, and moves the counts of its Pods with it.
func (c *podIndex) rezone(n *node, zone string) {
	for _, pod := range n.pods {
		if pod.controller != "" && !pod.attributes.terminating && zone != n.zone {
			c.siblings[pod.controller].byZone.add(n.zone, podRemoved)
			c.siblings[pod.controller].byZone.add(zone, podAdded)
		}
	}
	n.zone = zone
}

func (c *podIndex) countInGroup(pod *Pod, n *node, delta int) {
	g := c.groups[pod.attributesKey]
	if g == nil {
		g = &podGroup{pod.attributes, counter[*node]{}}
		c.groups[pod.attributesKey] = g
		c.groupIndex.put(g, g.indexKeys())
	}
	g.members.add(n, delta)
	if len(g.members) == 0 {
		delete(c.groups, pod.attributesKey)
		c.groupIndex.remove(g, g.indexKeys())
	}
}

func (c *podIndex) countTerm(t term, n *node, delta int) {
	r := c.placedTerms[t.id]
	if r == nil {
		r = &placedTerm{t, counter[*node]{}, c.termIndex.narrowest(t.scope)}
		c.placedTerms[t.id] = r
		c.termIndex.put(r, r.indexedUnder)
	}
	r.holders.add(n, delta)
	if len(r.holders) == 0 {
		delete(c.placedTerms, t.id)
		c.termIndex.remove(r, r.indexedUnder)
	}
}

// groupsIn yields the groups of placed Pods that a scope selects.
func (c *Cluster) groupsIn(s scope) iter.Seq[*podGroup] {
	index := c.podIndex.groupIndex
	return index.find(index.narrowest(s), func(g *podGroup) bool { return c.includes(s, g.attributes) })
}

// termsSelecting yields the terms of placed Pods that select this Pod.
func (c *Cluster) termsSelecting(pod *Pod) iter.Seq[*placedTerm] {
	return c.podIndex.termIndex.find(pod.attributes.indexKeys(), func(r *placedTerm) bool {
		return c.includes(r.scope, pod.attributes)
	})
}

// A scope selects Pods by namespace and labels.
type scope struct {
	pods              labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector // nil without one
}

func (c *Cluster) includes(s scope, pod attributes) bool {
	inNamespace := slices.Contains(s.namespaces, pod.namespace) ||
		s.namespaceSelector != nil && s.namespaceSelector.Matches(c.namespaces[pod.namespace])
	return inNamespace && s.pods.Matches(pod.labels)
}
