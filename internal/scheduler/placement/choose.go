package placement

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
)

// minFeasibleNodes ends a search early, so that its cost does not grow with the cluster. The next search starts at
// the node after the last one that was tried.
const minFeasibleNodes = 100

// A Choice has either a node or the reason why there is none.
type Choice struct {
	Node string
	// AwaitsVolumes says that the Pod must not be bound yet, since some of its claims are not.
	AwaitsVolumes bool
	// Reservations say how to get a volume for each claim that has not been given or promised one yet.
	Reservations []Reservation
	// ResourceClaims must all be allocated and reserved for the Pod before it is bound.
	ResourceClaims []ClaimUse
	// RequestMappings is not empty if the last of those is for the Pod's extended resources.
	RequestMappings []corev1.ContainerExtendedResourceRequest

	// WhyNot is empty, like Node, for a Pod that waits for its ResourceClaims to be made.
	WhyNot string
	// NominatedNode is the node on which the Pod fits once Victims are gone, and the Pods that are terminating already.
	NominatedNode string
	Victims       []*Pod
	// MisplacedClaims are ResourceClaims that keep the Pod off nodes which might do once they are deallocated.
	MisplacedClaims []*resourcev1.ResourceClaim
	// DependsOnOtherPods says that a change to a Pod on any node may let this one fit.
	DependsOnOtherPods bool
}

// Choose finds the best node for a Pod, and does not place the Pod there. The argument previousNode is a node that the
// Pod was nominated for or assumed on, or "". It is chosen if the Pod still fits there.
func (c *Cluster) Choose(pod *Pod, previousNode string) Choice {
	if pod.Spec.SchedulingGroup != nil {
		return Choice{WhyNot: "Setpoint's scheduler does not support spec.schedulingGroup: remove it to have the Pod scheduled."}
	}
	c.applyDefaultConstraints(pod)
	if pod.malformed != nil {
		return Choice{
			WhyNot: "A selector in spec.affinity or spec.topologySpreadConstraints is malformed: " + pod.malformed.Error(),
		}
	}
	if len(c.nodes) == 0 {
		return Choice{WhyNot: "no nodes available to schedule pods"}
	}
	// A Pod with a previous node may be nominated there. It then blocks all equivalent Pods but not itself, so the
	// cached choice does not apply to it.
	cacheable := previousNode == "" && (!pod.MayUseDevices() || !c.inventory.HasClasses() && c.ExtendedClaim(pod.Pod) == nil)
	if earlier, found := c.equivalenceCache[pod.controller]; found && cacheable && earlier.pod.isEquivalent(pod) {
		return earlier.choice
	}
	choice := c.search(pod, c.existing(previousNode))
	if cacheable && choice.Node+choice.NominatedNode == "" {
		if c.equivalenceCache == nil {
			c.equivalenceCache = map[types.UID]cachedChoice{}
		}
		c.equivalenceCache[pod.controller] = cachedChoice{pod, choice}
	}
	return choice
}

// A cachedChoice is an entry of the equivalence cache. It saves a search for each of the thousands of equivalent Pods
// that can be pending in a full cluster.
type cachedChoice struct {
	pod    *Pod
	choice Choice
}

func (c *Cluster) search(pod *Pod, previous *node) Choice {
	volumes, volumesErr := c.needsOf(pod)
	devices, devicesErr := c.deviceNeedsOf(pod)
	if err := cmp.Or(volumesErr, devicesErr); errors.Is(err, errAwaitsClaim) {
		return Choice{}
	} else if err != nil {
		return c.Refusal(err)
	}
	s := c.newSearch(pod, volumes, devices)
	if previous != nil && !s.check(previous).rejected() {
		return s.choiceFor(previous)
	}
	found := s.findFeasibleNodes()
	if len(found.feasible) > 0 {
		return s.choiceFor(s.best(found.feasible))
	}
	if s.devices.fault != nil {
		return c.Refusal(s.devices.fault)
	}
	choice := s.preempt(found.preemptionMayHelp, previous)
	choice.WhyNot = strings.TrimSpace(c.explain(found.reasons) + " " + choice.WhyNot)
	choice.DependsOnOtherPods = choice.DependsOnOtherPods || found.dependsOnOtherPods
	if choice.NominatedNode == "" && !pod.profile.SkipsDeallocation {
		choice.MisplacedClaims = s.devices.misplaced
	}
	return choice
}

// Refusal is the choice for a Pod that a reason keeps off all nodes.
func (c *Cluster) Refusal(reason error) Choice {
	return Choice{
		WhyNot: fmt.Sprintf("0/%d nodes are available: %v. preemption: %s", len(c.nodes), reason,
			c.explain(counter[string]{preemptionNotHelpful: len(c.nodes)})),
	}
}

func (s *search) choiceFor(n *node) Choice {
	reservations, _ := s.volumes.reserveOn(n)
	devices := s.devicesOn(n)
	return Choice{
		Node: n.name, AwaitsVolumes: len(s.volumes.delayed) > 0, Reservations: reservations,
		ResourceClaims: devices.uses, RequestMappings: devices.mappings,
	}
}

// feasibility is the result of filtering nodes. If none is feasible, all nodes were tried.
type feasibility struct {
	feasible, preemptionMayHelp []*node
	reasons                     counter[string]
	dependsOnOtherPods          bool
}

func (s *search) findFeasibleNodes() feasibility {
	enough := max(minFeasibleNodes, len(s.nodes)*s.pod.profile.PercentageOfNodesToScore/100)
	found := feasibility{feasible: make([]*node, 0, min(len(s.nodes), enough)), reasons: counter[string]{}}
	seen, untainted := 0, false
	checkAll := s.pod.hasNodePreferences()
	for n := range s.nodesToTry(s.pod) {
		seen++
		r := s.check(n)
		if !r.rejected() {
			found.feasible, untainted = append(found.feasible, n), untainted || s.pod.softTaints(n) == 0
			if len(found.feasible) >= enough && untainted && !checkAll {
				break
			}
			continue
		}
		for _, reason := range r.reasons {
			found.reasons[reason]++
		}
		found.dependsOnOtherPods = found.dependsOnOtherPods || r.flags&dependsOnOtherPods != 0
		if r.flags&preemptionMayHelp != 0 {
			found.preemptionMayHelp = append(found.preemptionMayHelp, n)
		}
	}
	found.reasons.add("node(s) didn't satisfy plugin(s) [NodeAffinity]", len(s.nodes)-seen)
	return found
}

// nodesToTry yields the nodes that a Pod is pinned to, or else all of them from the cursor on.
func (c *Cluster) nodesToTry(pod *Pod) iter.Seq[*node] {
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
	if n == nil || pod.pinnedTo != nil && !slices.Contains(pod.pinnedTo, nodeName) || pod.checkNode(n).rejected() {
		return false
	}
	if !pod.mayPreempt() {
		return c.hasRoom(pod, n)
	}
	lower := n.podsBelow(pod.priority)
	for _, other := range lower {
		n.use(other, podRemoved)
	}
	fits := c.hasRoom(pod, n)
	for _, other := range lower {
		n.use(other, podAdded)
	}
	return fits
}

func (c *Cluster) explain(reasons counter[string]) string {
	var counted []string
	for reason, count := range reasons {
		counted = append(counted, fmt.Sprintf("%d %s", count, reason))
	}
	slices.Sort(counted)
	return fmt.Sprintf("0/%d nodes are available: %s.", len(c.nodes), strings.Join(counted, ", "))
}
