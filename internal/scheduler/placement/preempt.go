package placement

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const preemptionNotHelpful = "Preemption is not helpful for scheduling"

// A disruptionBudget is a PodDisruptionBudget with its selector parsed.
type disruptionBudget struct {
	*policyv1.PodDisruptionBudget
	pods labels.Selector
}

// SetBudget adds or updates a PodDisruptionBudget, which preemption tries not to violate.
func (c *Cluster) SetBudget(object *policyv1.PodDisruptionBudget) {
	pods, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil {
		pods = labels.Nothing()
	}
	if c.budgets[object.Namespace] == nil {
		c.budgets[object.Namespace] = map[string]disruptionBudget{}
	}
	c.budgets[object.Namespace][object.Name] = disruptionBudget{object, pods}
}

// RemoveBudget forgets a PodDisruptionBudget.
func (c *Cluster) RemoveBudget(object *policyv1.PodDisruptionBudget) {
	delete(c.budgets[object.Namespace], object.Name)
	if len(c.budgets[object.Namespace]) == 0 {
		delete(c.budgets, object.Namespace)
	}
}

// MarkVictim counts a Pod as terminating before the cache shows its deletion. Otherwise a preemptor that is tried again
// meanwhile could evict a second victim in its place.
func (c *Cluster) MarkVictim(uid types.UID) { c.markedVictims.Insert(uid) }

// UnmarkVictim undoes MarkVictim.
func (c *Cluster) UnmarkVictim(uid types.UID) { c.markedVictims.Delete(uid) }

func (c *Cluster) isLeaving(pod *Pod) bool {
	return pod.attributes.terminating || c.markedVictims.Has(pod.UID)
}

func (p *Pod) mayPreempt() bool {
	return !p.profile.SkipsPreemption && ptr.Deref(p.Spec.PreemptionPolicy, "") != corev1.PreemptNever
}

// A preemptionCandidate is a node with the victims that would make room on it, the most important first.
type preemptionCandidate struct {
	node    *node
	victims []*Pod
	// pdbViolations is how many of the victims exceed what their PodDisruptionBudgets allow.
	pdbViolations int
}

// preempt finds the node, among those given, on which preemption is the least disruptive. The argument previous is the
// node that the Pod has been nominated for, or nil.
func (s *search) preempt(nodes []*node, previous *node) (choice Choice) {
	profile := s.pod.profile
	if profile.SkipsPreemption {
		return Choice{}
	}
	if !s.pod.mayPreempt() {
		return Choice{WhyNot: "preemption: not eligible due to preemptionPolicy=Never."}
	}
	if slices.Contains(nodes, previous) {
		if e, r := s.selectVictims(previous); !r.rejected() && len(e.victims) == 0 {
			return Choice{
				WhyNot:        "preemption: not eligible due to a terminating pod on the nominated node.",
				NominatedNode: previous.name,
			}
		}
	}
	var options []preemptionCandidate
	reasons, violatesNoPDB := counter[string]{}, false
	for _, n := range nodes {
		e, r := s.selectVictims(n)
		for _, reason := range r.reasons {
			reasons[reason]++
		}
		choice.DependsOnOtherPods = choice.DependsOnOtherPods || r.flags&dependsOnOtherPods != 0
		if r.rejected() {
			continue
		}
		options, violatesNoPDB = append(options, e), violatesNoPDB || e.pdbViolations == 0
		if violatesNoPDB && len(options) >= max(profile.MinCandidateNodes, len(nodes)*profile.MinCandidateNodesPercentage/100) {
			break
		}
	}
	if len(options) == 0 {
		reasons.add(preemptionNotHelpful, len(s.nodes)-len(nodes))
		choice.WhyNot = "preemption: " + s.explain(reasons)
		return choice
	}
	least := slices.MinFunc(options, byDisruption)
	choice.NominatedNode, choice.Victims = least.node.name, least.victims
	return choice
}

// selectVictims removes all Pods of a lower priority from a node, and reprieves as many as it can: first those that a
// PodDisruptionBudget protects, and then the rest by importance. Terminating Pods are taken to be gone, and are no
// victims.
func (s *search) selectVictims(n *node) (preemptionCandidate, filterResult) {
	lower := n.podsBelow(s.pod.priority)
	if len(lower) == 0 {
		return preemptionCandidate{}, reject("No preemption victims found for incoming pod", 0)
	}
	s.simulate(podRemoved, n, lower...)
	if r := s.check(n); r.rejected() {
		s.simulate(podAdded, n, lower...)
		return preemptionCandidate{}, r
	}
	slices.SortFunc(lower, byImportance)
	protected, unprotected, leaving := s.sortByProtection(lower)
	e := preemptionCandidate{node: n, victims: s.reprieve(n, protected)}
	e.victims = append(e.victims, s.reprieve(n, unprotected)...)
	s.simulate(podAdded, n, slices.Concat(e.victims, leaving)...)

	slices.SortFunc(e.victims, byImportance)
	violating, _, _ := s.sortByProtection(e.victims)
	e.pdbViolations = len(violating)
	return e, filterResult{}
}

// reprieve adds each Pod back to the node if the preemptor still fits, and returns the others.
func (s *search) reprieve(n *node, pods []*Pod) (victims []*Pod) {
	for _, pod := range pods {
		s.simulate(podAdded, n, pod)
		if s.check(n).rejected() {
			s.simulate(podRemoved, n, pod)
			victims = append(victims, pod)
		}
	}
	return victims
}

// sortByProtection splits Pods by whether evicting them would violate a PodDisruptionBudget. It keeps their order, and
// uses each budget's allowed disruptions on the last ones.
func (c *Cluster) sortByProtection(pods []*Pod) (protected, unprotected, leaving []*Pod) {
	spent := counter[*policyv1.PodDisruptionBudget]{}
	overspends := func(pod *Pod) (over bool) {
		for _, b := range c.budgets[pod.Namespace] {
			if _, counted := b.Status.DisruptedPods[pod.Name]; !counted && b.pods.Matches(pod.attributes.labels) {
				spent[b.PodDisruptionBudget]++
				over = over || spent[b.PodDisruptionBudget] > int(b.Status.DisruptionsAllowed)
			}
		}
		return over
	}
	for _, pod := range slices.Backward(pods) {
		switch {
		case c.isLeaving(pod):
			leaving = append(leaving, pod)
		case overspends(pod):
			protected = append(protected, pod)
		default:
			unprotected = append(unprotected, pod)
		}
	}
	slices.Reverse(protected)
	slices.Reverse(unprotected)
	return protected, unprotected, leaving
}

// byImportance puts a higher priority first, and then the Pod that has run for longer.
func byImportance(a, b *Pod) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.started(), b.started()),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
}

// started is later than any time for a Pod that has not started.
func (p *Pod) started() int64 {
	if p.Status.StartTime == nil {
		return math.MaxInt64
	}
	return p.Status.StartTime.Unix()
}

// byDisruption prefers, in this order: no victim, fewer PodDisruptionBudget violations, a lower top priority, fewer
// victims, a lower sum of priorities, and a top victim that started later.
func byDisruption(a, b preemptionCandidate) int {
	if len(a.victims) == 0 || len(b.victims) == 0 {
		return cmp.Or(cmp.Compare(len(a.victims), len(b.victims)), cmp.Compare(a.node.name, b.node.name))
	}
	return cmp.Or(
		cmp.Compare(a.pdbViolations, b.pdbViolations),
		cmp.Compare(a.victims[0].priority, b.victims[0].priority),
		cmp.Compare(len(a.victims), len(b.victims)),
		cmp.Compare(a.prioritySum(), b.prioritySum()),
		cmp.Compare(b.victims[0].started(), a.victims[0].started()),
		cmp.Compare(a.node.name, b.node.name),
	)
}

func (e preemptionCandidate) prioritySum() (sum int64) {
	for _, victim := range e.victims {
		sum += int64(victim.priority)
	}
	return sum
}
