package placement

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// enoughCandidates ends a search early, so that its cost does not grow with the cluster.
// The next search goes on from there.
const enoughCandidates = 100

// A Choice has either a node or the reason why there is none.
type Choice struct {
	Node string
	// AwaitsVolumes says that the Pod must not be bound yet, since some of its claims are not.
	AwaitsVolumes bool
	// Reservations are those of the claims that nobody has asked a volume for.
	Reservations []Reservation

	WhyNot string
	// Nominee is the node on which the Pod fits once Victims are gone, and those that are leaving already.
	Nominee string
	Victims []*Pod
	// AwaitsNeighbours says that a change to a Pod on any node may let this one fit.
	AwaitsNeighbours bool
}

// Choose finds the best node for a Pod. It does not place the Pod there. Promised is a node that was
// kept for the Pod earlier, or "": it wins if it will still do.
func (c *Cluster) Choose(pod *Pod, promised string) Choice {
	if field := unsupportedField(&pod.Spec); field != "" {
		return Choice{WhyNot: "Setpoint's scheduler does not support " + field + ": remove it to have the Pod scheduled."}
	}
	if pod.malformed != nil {
		return Choice{WhyNot: "A selector in spec.affinity or spec.topologySpreadConstraints is malformed: " + pod.malformed.Error()}
	}
	if len(c.nodes) == 0 {
		return Choice{WhyNot: "no nodes available to schedule pods"}
	}
	// A Pod with a promise may be a nominee, and so in the way of all but itself.
	if earlier, found := c.precedents[pod.controller]; found && promised == "" && earlier.pod.fitsLike(pod) {
		return earlier.choice
	}
	choice := c.search(pod, c.existing(promised))
	if choice.Node+choice.Nominee+promised == "" {
		if c.precedents == nil {
			c.precedents = map[types.UID]precedent{}
		}
		c.precedents[pod.controller] = precedent{pod, choice}
	}
	return choice
}

// A precedent spares a search for each of the thousands of like Pods that can wait in a full cluster.
type precedent struct {
	pod    *Pod
	choice Choice
}

func (c *Cluster) search(pod *Pod, kept *node) Choice {
	volumes, err := c.needsOf(pod)
	if err != nil {
		return Choice{WhyNot: fmt.Sprintf("0/%d nodes are available: %v. preemption: %s", len(c.nodes), err, c.explain(tally[string]{unhelpful: len(c.nodes)}))}
	}
	s := c.newSearch(pod, volumes)
	if kept != nil && !s.check(kept).stands() {
		return s.settleOn(kept)
	}
	found := s.survey()
	if len(found.fitting) > 0 {
		return s.settleOn(c.best(pod, found.fitting))
	}
	choice := s.preempt(found.curable, kept)
	choice.WhyNot = strings.TrimSpace(c.explain(found.reasons) + " " + choice.WhyNot)
	choice.AwaitsNeighbours = choice.AwaitsNeighbours || found.byNeighbours
	return choice
}

func (s *search) settleOn(n *node) Choice {
	reservations, _ := s.volumes.reserveOn(n)
	return Choice{Node: n.name, AwaitsVolumes: len(s.volumes.late) > 0, Reservations: reservations}
}

// findings sort the nodes that a search has looked at. If none fits, that was all of them.
type findings struct {
	fitting, curable []*node
	reasons          tally[string]
	byNeighbours     bool
}

func (s *search) survey() findings {
	found, seen, untainted := findings{fitting: make([]*node, 0, min(len(s.nodes), enoughCandidates)), reasons: tally[string]{}}, 0, false
	choosy := s.pod.isChoosy()
	for n := range s.round(s.pod) {
		seen++
		r := s.check(n)
		if !r.stands() {
			found.fitting, untainted = append(found.fitting, n), untainted || s.pod.softTaints(n) == 0
			if len(found.fitting) >= enoughCandidates && untainted && !choosy {
				break
			}
			continue
		}
		for _, reason := range r.reasons {
			found.reasons[reason]++
		}
		if found.byNeighbours = found.byNeighbours || r.nature&byNeighbours != 0; r.nature&curable != 0 {
			found.curable = append(found.curable, n)
		}
	}
	found.reasons.add("node(s) didn't satisfy plugin(s) [NodeAffinity]", len(s.nodes)-seen)
	return found
}

// round yields the nodes that a Pod is pinned to, or else all of them from the cursor on.
func (c *Cluster) round(pod *Pod) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if pod.pinnedTo != nil {
			for _, name := range pod.pinnedTo {
				if n := c.existing(name); n != nil && !yield(n) {
					return
				}
			}
			return
		}
		for range c.nodes {
			c.cursor = (c.cursor + 1) % len(c.nodes)
			if !yield(c.nodes[c.cursor]) {
				return
			}
		}
	}
}

// MayFit reports whether a Pod that fitted nowhere is worth another try now that a Pod has left the node.
func (c *Cluster) MayFit(pod *Pod, nodeName string) bool {
	n := c.existing(nodeName)
	if n == nil || pod.pinnedTo != nil && !slices.Contains(pod.pinnedTo, nodeName) || pod.suitability(n).stands() {
		return false
	}
	if !pod.mayPreempt() {
		return !pod.room(n).stands()
	}
	lower := n.below(pod.priority)
	for _, other := range lower {
		n.use(other, leaves)
	}
	fits := !pod.room(n).stands()
	for _, other := range lower {
		n.use(other, arrives)
	}
	return fits
}

func (c *Cluster) explain(reasons tally[string]) string {
	var counted []string
	for reason, count := range reasons {
		counted = append(counted, fmt.Sprintf("%d %s", count, reason))
	}
	slices.Sort(counted)
	return fmt.Sprintf("0/%d nodes are available: %s.", len(c.nodes), strings.Join(counted, ", "))
}
