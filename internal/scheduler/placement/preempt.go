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

const unhelpful = "Preemption is not helpful for scheduling"

// A budget is a PodDisruptionBudget with its selector parsed.
type budget struct {
	*policyv1.PodDisruptionBudget
	pods labels.Selector
}

// SetBudget adds or updates a disruption budget, which preemption tries not to break.
func (c *Cluster) SetBudget(object *policyv1.PodDisruptionBudget) {
	pods, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil {
		pods = labels.Nothing()
	}
	if c.budgets[object.Namespace] == nil {
		c.budgets[object.Namespace] = map[string]budget{}
	}
	c.budgets[object.Namespace][object.Name] = budget{object, pods}
}

// RemoveBudget forgets a disruption budget.
func (c *Cluster) RemoveBudget(object *policyv1.PodDisruptionBudget) {
	if delete(c.budgets[object.Namespace], object.Name); len(c.budgets[object.Namespace]) == 0 {
		delete(c.budgets, object.Namespace)
	}
}

// Doom counts a Pod as leaving before its deletion shows, so that no second victim is taken in its place.
func (c *Cluster) Doom(uid types.UID) { c.doomed.Insert(uid) }

// Spare undoes Doom.
func (c *Cluster) Spare(uid types.UID) { c.doomed.Delete(uid) }

func (c *Cluster) isLeaving(pod *Pod) bool { return pod.look.terminating || c.doomed.Has(pod.UID) }

func (p *Pod) mayPreempt() bool { return ptr.Deref(p.Spec.PreemptionPolicy, "") != corev1.PreemptNever }

// An eviction is the Pods that must be made to leave one node, the most important first.
type eviction struct {
	node    *node
	victims []*Pod
	// breaches is how many of them their disruption budgets cannot spare.
	breaches int
}

// preempt finds the node among those given on which making room does the least harm.
// Kept is the node that the Pod has been nominated for, or nil.
func (s *search) preempt(nodes []*node, kept *node) (choice Choice) {
	if !s.pod.mayPreempt() {
		return Choice{WhyNot: "preemption: not eligible due to preemptionPolicy=Never."}
	}
	if slices.Contains(nodes, kept) {
		if e, r := s.evictFrom(kept); !r.stands() && len(e.victims) == 0 {
			return Choice{WhyNot: "preemption: not eligible due to a terminating pod on the nominated node.", Nominee: kept.name}
		}
	}
	var options []eviction
	reasons, harmless := tally[string]{}, false
	for _, n := range nodes {
		e, r := s.evictFrom(n)
		for _, reason := range r.reasons {
			reasons[reason]++
		}
		if choice.AwaitsNeighbours = choice.AwaitsNeighbours || r.nature&byNeighbours != 0; r.stands() {
			continue
		}
		if options, harmless = append(options, e), harmless || e.breaches == 0; harmless && len(options) >= enoughCandidates {
			break
		}
	}
	if len(options) == 0 {
		reasons.add(unhelpful, len(s.nodes)-len(nodes))
		choice.WhyNot = "preemption: " + s.explain(reasons)
		return choice
	}
	least := slices.MinFunc(options, byHarm)
	choice.Nominee, choice.Victims = least.node.name, least.victims
	return choice
}

// evictFrom takes all Pods of a lower priority off a node, and puts back as many as it can: first those
// that a budget protects, then the rest by importance, and last those that are leaving anyway.
func (s *search) evictFrom(n *node) (eviction, refusal) {
	lower := n.below(s.pod.priority)
	if len(lower) == 0 {
		return eviction{}, refuse("No preemption victims found for incoming pod", 0)
	}
	s.suppose(leaves, n, lower...)
	if r := s.check(n); r.stands() {
		s.suppose(arrives, n, lower...)
		return eviction{}, r
	}
	slices.SortFunc(lower, byImportance)
	protected, unprotected, leaving := s.sortByProtection(lower)
	e := eviction{node: n, victims: s.putBack(n, protected)}
	e.victims = append(e.victims, s.putBack(n, unprotected)...)
	s.suppose(arrives, n, slices.Concat(e.victims, leaving)...)

	slices.SortFunc(e.victims, byImportance)
	breaching, _, _ := s.sortByProtection(e.victims)
	e.breaches = len(breaching)
	return e, refusal{}
}

// putBack returns the Pods that cannot stay.
func (s *search) putBack(n *node, pods []*Pod) (victims []*Pod) {
	for _, pod := range pods {
		if s.suppose(arrives, n, pod); s.check(n).stands() {
			s.suppose(leaves, n, pod)
			victims = append(victims, pod)
		}
	}
	return victims
}

// sortByProtection keeps the order of the Pods, and spends what each budget allows on the last ones.
func (c *Cluster) sortByProtection(pods []*Pod) (protected, unprotected, leaving []*Pod) {
	spent := tally[*policyv1.PodDisruptionBudget]{}
	overspends := func(pod *Pod) (over bool) {
		for _, b := range c.budgets[pod.Namespace] {
			if _, counted := b.Status.DisruptedPods[pod.Name]; !counted && b.pods.Matches(pod.look.labels) {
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
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.started(), b.started()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
}

// started is later than any time for a Pod that has not started.
func (p *Pod) started() int64 {
	if p.Status.StartTime == nil {
		return math.MaxInt64
	}
	return p.Status.StartTime.Unix()
}

// byHarm prefers, in this order: no victim, fewer broken budgets, a lower top priority, fewer victims,
// a lower sum of priorities, and a top victim that started later.
func byHarm(a, b eviction) int {
	if len(a.victims) == 0 || len(b.victims) == 0 {
		return cmp.Or(cmp.Compare(len(a.victims), len(b.victims)), cmp.Compare(a.node.name, b.node.name))
	}
	return cmp.Or(
		cmp.Compare(a.breaches, b.breaches),
		cmp.Compare(a.victims[0].priority, b.victims[0].priority),
		cmp.Compare(len(a.victims), len(b.victims)),
		cmp.Compare(a.prioritySum(), b.prioritySum()),
		cmp.Compare(b.victims[0].started(), a.victims[0].started()),
		cmp.Compare(a.node.name, b.node.name),
	)
}

func (e eviction) prioritySum() (sum int64) {
	for _, victim := range e.victims {
		sum += int64(victim.priority)
	}
	return sum
}
