package placement

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
)

// A refusal is what keeps a Pod off a node, in the words that people know from Kubernetes.
// The zero value lets it on.
type refusal struct {
	reasons []string
	nature  nature
}

type nature uint8

const (
	// curable says that preempting Pods on the node may help.
	curable nature = 1 << iota
	// byNeighbours says that Pods on other nodes have a part in it.
	byNeighbours
)

func refuse(reason string, of nature) refusal { return refusal{[]string{reason}, of} }

func (r refusal) stands() bool { return r.reasons != nil }

// A search is one Pod's view of the cluster.
type search struct {
	*Cluster
	pod     *Pod
	volumes volumeNeeds
	near    neighbourhood
	skews   []*skew
	// rivals counts the placed Pods that have one of its ReadWriteOncePod claims.
	rivals int
}

func (c *Cluster) newSearch(pod *Pod, volumes volumeNeeds) *search {
	s := &search{Cluster: c, pod: pod, volumes: volumes, near: c.neighbourhoodOf(pod)}
	for _, constraint := range pod.hardSpreads {
		s.skews = append(s.skews, c.skewOf(pod, constraint))
	}
	for _, claim := range volumes.exclusive {
		s.rivals += c.census.claimUsers[claim]
	}
	return s
}

// suppose counts other Pods as if they arrived on a node or left it. The caller must suppose the opposite afterwards.
func (s *search) suppose(delta int, n *node, others ...*Pod) {
	for _, other := range others {
		n.use(other, delta)
		s.countNeighbour(other, n, delta)
		s.countSpread(other, n, delta)
		for _, claim := range s.volumes.exclusive {
			if slices.Contains(other.Claims, claim) {
				s.rivals += delta
			}
		}
	}
}

// check says what keeps the Pod off a node. It must fit both with and without the nominees that go
// before it, since they may never come.
func (s *search) check(n *node) refusal {
	if r := s.pod.suitability(n); r.stands() {
		return r
	}
	var ahead []*Pod
	for uid, nominee := range n.nominees {
		if uid != s.pod.UID && nominee.priority >= s.pod.priority {
			ahead = append(ahead, nominee)
		}
	}
	if len(ahead) > 0 {
		s.suppose(arrives, n, ahead...)
		r := s.checkAmongPods(n)
		s.suppose(leaves, n, ahead...)
		if r.stands() {
			return r
		}
	}
	return s.checkAmongPods(n)
}

// checkAmongPods goes in upstream's order, since only the first refusal is told.
func (s *search) checkAmongPods(n *node) refusal {
	for _, filter := range [...]func(*node) refusal{s.pod.room, s.volumeUse, s.volumeReach, s.topologySpread, s.podAffinity} {
		if r := filter(n); r.stands() {
			return r
		}
	}
	return refusal{}
}

// suitability goes by the node alone, whatever runs on it.
func (p *Pod) suitability(n *node) refusal {
	if !n.open && n.object.Spec.Unschedulable && !p.tolerates(&corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		return refuse("node(s) were unschedulable", 0)
	}
	if !n.open && p.isRepelledBy(n) {
		return refuse("node(s) had untolerated taint(s)", 0) // unnamed, since a Pod's owner may have no right to read Nodes
	}
	if !p.selects(n) {
		return refuse("node(s) didn't match Pod's node affinity/selector", 0)
	}
	return refusal{}
}

func (p *Pod) tolerates(taint *corev1.Taint) bool {
	const comparisonOperators = true // whether a Pod may use them is for validation to say
	return schedulinghelper.TolerationsTolerateTaint(logr.Discard(), p.Spec.Tolerations, taint, comparisonOperators)
}

func (p *Pod) isRepelledBy(n *node) bool {
	for i := range n.object.Spec.Taints {
		if taint := &n.object.Spec.Taints[i]; taint.Effect != corev1.TaintEffectPreferNoSchedule && !p.tolerates(taint) {
			return true
		}
	}
	return false
}

func (p *Pod) selects(n *node) bool {
	if p.Spec.Affinity == nil && len(p.Spec.NodeSelector) == 0 {
		return true
	}
	matches, _ := p.nodes.Match(n.object) // a malformed term matches no node
	return matches
}

func (p *Pod) room(n *node) refusal {
	for _, port := range p.ports {
		if slices.ContainsFunc(n.ports, port.collidesWith) {
			return refuse("node(s) didn't have free ports for the requested pod ports", curable)
		}
	}
	short := refusal{nature: curable}
	lacks := func(name corev1.ResourceName, evenIfEmpty bool) {
		reason := "Too many pods"
		if name != corev1.ResourcePods {
			reason = "Insufficient " + string(name)
		}
		if short.reasons = append(short.reasons, reason); evenIfEmpty {
			short.nature = 0
		}
	}
	for i, amount := range p.requests.usual {
		if amount > 0 && n.used.usual[i]+amount > n.allocatable.usual[i] {
			lacks(usualNames[i], amount > n.allocatable.usual[i])
		}
	}
	for name, amount := range p.requests.others {
		needed, allocatable := n.used.others[name].DeepCopy(), n.allocatable.others[name]
		if needed.Add(amount); needed.Cmp(allocatable) > 0 {
			lacks(name, allocatable.Cmp(amount) < 0)
		}
	}
	return short
}
