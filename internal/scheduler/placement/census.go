package placement

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A census says where the Pods are that a selector matches, and where those are whose own rules match
// a given Pod. Like Pods are counted together and found through an index, so that neither question
// costs a look at every Pod.
type census struct {
	flocks     map[string]*flock // by look
	flocksAt   shelves[*flock]
	rules      map[string]*rule // by term
	rulesAt    shelves[*rule]
	siblings   map[types.UID]brood // by controller, without terminating Pods
	claimUsers tally[types.NamespacedName]
}

// A look is all that a selector can tell of a Pod.
type look struct {
	namespace   string
	labels      labels.Set
	terminating bool
}

// A flock is the placed Pods that look alike.
type flock struct {
	look
	members tally[*node]
}

// A rule is a term of affinity or anti-affinity, and the placed Pods that have it.
type rule struct {
	term
	holders tally[*node]
	shelved []anchor
}

func newCensus() census {
	return census{
		flocks: map[string]*flock{}, flocksAt: shelves[*flock]{}, rules: map[string]*rule{}, rulesAt: shelves[*rule]{},
		siblings: map[types.UID]brood{}, claimUsers: tally[types.NamespacedName]{},
	}
}

func (c *census) count(pod *Pod, n *node, delta int) {
	c.countInFlock(pod, n, delta)
	for _, t := range slices.Concat(pod.shuns, pod.seeks, pod.leanings) {
		c.countRule(t, n, delta)
	}
	for _, claim := range pod.Claims {
		c.claimUsers.add(claim, delta)
	}
	if pod.controller != "" && !pod.look.terminating {
		b, known := c.siblings[pod.controller]
		if !known {
			b = brood{tally[*node]{}, tally[string]{}}
			c.siblings[pod.controller] = b
		}
		b.byZone.add(n.zone, delta)
		if b.byNode.add(n, delta); len(b.byNode) == 0 {
			delete(c.siblings, pod.controller)
		}
	}
}

// A brood is the placed Pods of one controller.
type brood struct {
	byNode tally[*node]
	byZone tally[string]
}

// rezone moves a node, with the Pods that it has.
func (c *census) rezone(n *node, zone string) {
	for _, pod := range n.pods {
		if pod.controller != "" && !pod.look.terminating && zone != n.zone {
			c.siblings[pod.controller].byZone.add(n.zone, leaves)
			c.siblings[pod.controller].byZone.add(zone, arrives)
		}
	}
	n.zone = zone
}

func (c *census) countInFlock(pod *Pod, n *node, delta int) {
	f := c.flocks[pod.lookID]
	if f == nil {
		f = &flock{pod.look, tally[*node]{}}
		c.flocks[pod.lookID] = f
		c.flocksAt.put(f, f.anchors())
	}
	if f.members.add(n, delta); len(f.members) == 0 {
		delete(c.flocks, pod.lookID)
		c.flocksAt.remove(f, f.anchors())
	}
}

func (c *census) countRule(t term, n *node, delta int) {
	r := c.rules[t.id]
	if r == nil {
		r = &rule{t, tally[*node]{}, c.rulesAt.narrowest(t.scope)}
		c.rules[t.id] = r
		c.rulesAt.put(r, r.shelved)
	}
	if r.holders.add(n, delta); len(r.holders) == 0 {
		delete(c.rules, t.id)
		c.rulesAt.remove(r, r.shelved)
	}
}

// flocksIn yields the placed Pods that a scope takes in.
func (c *Cluster) flocksIn(s scope) iter.Seq[*flock] {
	shelves := c.census.flocksAt
	return shelves.find(shelves.narrowest(s), func(f *flock) bool { return c.includes(s, f.look) })
}

// rulesOn yields the rules of placed Pods that are about this one.
func (c *Cluster) rulesOn(pod *Pod) iter.Seq[*rule] {
	return c.census.rulesAt.find(pod.look.anchors(), func(r *rule) bool { return c.includes(r.scope, pod.look) })
}

// A scope selects Pods by namespace and labels.
type scope struct {
	pods              labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector // nil without one
}

func (c *Cluster) includes(s scope, pod look) bool {
	inNamespace := slices.Contains(s.namespaces, pod.namespace) || s.namespaceSelector != nil && s.namespaceSelector.Matches(c.namespaces[pod.namespace])
	return inNamespace && s.pods.Matches(pod.labels)
}

// An anchor is a fact about a Pod: a label, or without a key its namespace. The zero anchor holds for every Pod.
type anchor struct{ key, value string }

func (l look) anchors() []anchor {
	anchors := append(make([]anchor, 0, len(l.labels)+2), anchor{}, anchor{value: l.namespace})
	for key, value := range l.labels {
		anchors = append(anchors, anchor{key, value})
	}
	return anchors
}

// shelves file things under anchors.
type shelves[T comparable] map[anchor]sets.Set[T]

func (s shelves[T]) put(item T, anchors []anchor) {
	for _, a := range anchors {
		if s[a] == nil {
			s[a] = sets.New[T]()
		}
		s[a].Insert(item)
	}
}

func (s shelves[T]) remove(item T, anchors []anchor) {
	for _, a := range anchors {
		if s[a].Delete(item); len(s[a]) == 0 {
			delete(s, a)
		}
	}
}

func (s shelves[T]) find(anchors []anchor, wanted func(T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, a := range anchors {
			for item := range s[a] {
				if wanted(item) && !yield(item) {
					return
				}
			}
		}
	}
}

// narrowest returns anchors of which exactly one holds for each Pod in the scope. Where there is a
// choice, it takes those with the emptiest shelves.
func (s shelves[T]) narrowest(of scope) []anchor {
	var best []anchor
	least := -1
	consider := func(key string, values []string) {
		var anchors []anchor
		size := 0
		for value := range sets.New(values...) {
			anchors, size = append(anchors, anchor{key, value}), size+len(s[anchor{key, value}])
		}
		if least < 0 || size < least {
			best, least = anchors, size
		}
	}
	requirements, selectable := of.pods.Requirements()
	if !selectable {
		return nil
	}
	for _, r := range requirements {
		if op := r.Operator(); op == selection.In || op == selection.Equals {
			consider(r.Key(), r.ValuesUnsorted())
		}
	}
	if of.namespaceSelector == nil {
		consider("", of.namespaces)
	}
	if least < 0 {
		return []anchor{{}}
	}
	return best
}
