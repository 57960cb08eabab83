package placement

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
)

// A filterResult says why a Pod does not fit a node, in upstream's words. The zero value means that it fits.
type filterResult struct {
	reasons []string
	flags   flags
}

type flags uint8

const (
	// preemptionMayHelp says that preempting Pods on the node may help.
	preemptionMayHelp flags = 1 << iota
	// dependsOnOtherPods says that Pods on other nodes are part of the reason.
	dependsOnOtherPods
)

func reject(reason string, of flags) filterResult { return filterResult{[]string{reason}, of} }

func (r filterResult) rejected() bool { return r.reasons != nil }

// A search is the state of one Pod's scheduling cycle.
type search struct {
	*Cluster
	pod        *Pod
	volumes    volumeNeeds
	devices    deviceNeeds
	termCounts affinityCounts
	skews      []*skew
	// exclusiveClaimUsers counts the placed Pods that have one of its ReadWriteOncePod claims.
	exclusiveClaimUsers int
}

func (c *Cluster) newSearch(pod *Pod, volumes volumeNeeds, devices deviceNeeds) *search {
	s := &search{Cluster: c, pod: pod, volumes: volumes, devices: devices, termCounts: c.affinityCountsOf(pod)}
	for _, constraint := range pod.hardSpreads {
		s.skews = append(s.skews, c.skewOf(pod, constraint))
	}
	for _, claim := range volumes.exclusive {
		s.exclusiveClaimUsers += c.podIndex.claimUsers[claim]
	}
	return s
}

// simulate counts other Pods as if they were added to a node or removed from it. It changes the node, so the caller
// must simulate the opposite afterwards.
func (s *search) simulate(delta int, n *node, others ...*Pod) {
	for _, other := range others {
		n.use(other, delta)
		s.countAffinity(other, n, delta)
		s.countSpread(other, n, delta)
		for _, claim := range s.volumes.exclusive {
			if slices.Contains(other.Claims, claim) {
				s.exclusiveClaimUsers += delta
			}
		}
	}
}

// check runs all filters on a node. The Pod must fit both with and without the nominated Pods of the same or a higher
// priority, since they may never be bound there.
func (s *search) check(n *node) filterResult {
	if r := s.pod.checkNode(n); r.rejected() {
		return r
	}
	var ahead []*Pod
	for uid, nominated := range n.nominatedPods {
		if uid != s.pod.UID && nominated.priority >= s.pod.priority {
			ahead = append(ahead, nominated)
		}
	}
	if len(ahead) > 0 {
		s.simulate(podAdded, n, ahead...)
		r := s.checkAmongPods(n)
		s.simulate(podRemoved, n, ahead...)
		if r.rejected() {
			return r
		}
	}
	return s.checkAmongPods(n)
}

// filters are those that depend on other Pods, on volumes or on devices. They are in upstream's order, since only the
// first failure is reported.
var filters = [...]struct {
	plugin Plugin
	check  func(*search, *node) filterResult
}{
	{NodePorts, func(s *search, n *node) filterResult { return s.pod.checkPorts(n) }},
	{NodeResourcesFit, func(s *search, n *node) filterResult { return s.checkRequests(s.pod, n) }},
	{VolumeRestrictions, (*search).volumeUse},
	{NodeVolumeLimits, (*search).attachLimits},
	{VolumeBinding, (*search).volumeReach},
	{VolumeZone, (*search).volumeZone},
	{PodTopologySpread, (*search).topologySpread},
	{InterPodAffinity, (*search).podAffinity},
	{DynamicResources, (*search).deviceFilter},
}

func (s *search) checkAmongPods(n *node) filterResult {
	for _, filter := range &filters {
		if !s.pod.profile.filters(filter.plugin) {
			continue
		}
		if r := filter.check(s, n); r.rejected() {
			return r
		}
	}
	return filterResult{}
}

// checkNode runs the filters that depend only on the Node object: cordon, taints, node affinity and declared features.
func (p *Pod) checkNode(n *node) filterResult {
	profile := p.profile
	lacks := func(feature string) bool { return !slices.Contains(n.object.Status.DeclaredFeatures, feature) }
	switch {
	case !n.unrestricted && n.object.Spec.Unschedulable && profile.filters(NodeUnschedulable) &&
		!p.tolerates(&corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return reject("node(s) were unschedulable", 0)
	case !n.unrestricted && profile.filters(TaintToleration) && p.hasUntoleratedTaint(n):
		return reject("node(s) had untolerated taint(s)", 0) // unnamed, since a Pod's owner may have no right to read Nodes
	case profile.filters(NodeAffinity) && profile.RequiredNodes != nil && !profile.RequiredNodes.Match(n.object):
		return reject("node(s) didn't match scheduler-enforced node affinity", 0)
	case profile.filters(NodeAffinity) && !p.selects(n):
		return reject("node(s) didn't match Pod's node affinity/selector", 0)
	case profile.filters(NodeDeclaredFeatures) && slices.ContainsFunc(p.nodeFeatures, lacks):
		return reject("node(s) didn't match Pod's required features", 0)
	}
	return filterResult{}
}

func (p *Pod) tolerates(taint *corev1.Taint) bool {
	const comparisonOperators = true // whether a Pod may use them is for validation to say
	return schedulinghelper.TolerationsTolerateTaint(logr.Discard(), p.Spec.Tolerations, taint, comparisonOperators)
}

func (p *Pod) hasUntoleratedTaint(n *node) bool {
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

// hasRoom reports whether a node has the host ports and the resources that the Pod asks for.
func (c *Cluster) hasRoom(p *Pod, n *node) bool {
	return (!p.profile.filters(NodePorts) || !p.checkPorts(n).rejected()) &&
		(!p.profile.filters(NodeResourcesFit) || !c.checkRequests(p, n).rejected())
}

func (p *Pod) checkPorts(n *node) filterResult {
	for _, port := range p.ports {
		if slices.ContainsFunc(n.ports, port.collidesWith) {
			return reject("node(s) didn't have free ports for the requested pod ports", preemptionMayHelp)
		}
	}
	return filterResult{}
}

// checkRequests leaves to the allocator an extended resource that the node lacks and that devices can provide.
func (c *Cluster) checkRequests(p *Pod, n *node) filterResult {
	short := filterResult{flags: preemptionMayHelp}
	lacks := func(name corev1.ResourceName, evenIfEmpty bool) {
		reason := "Too many pods"
		if name != corev1.ResourcePods {
			reason = "Insufficient " + string(name)
		}
		short.reasons = append(short.reasons, reason)
		if evenIfEmpty {
			short.flags = 0
		}
	}
	for i, amount := range p.requests.common {
		if amount > 0 && n.used.common[i]+amount > n.allocatable.common[i] {
			lacks(commonNames[i], amount > n.allocatable.common[i])
		}
	}
	for name, amount := range p.requests.others {
		needed, allocatable := n.used.others[name].DeepCopy(), n.allocatable.others[name]
		needed.Add(amount)
		if needed.Cmp(allocatable) > 0 && !p.profile.ignores(name) && (!allocatable.IsZero() || c.classFor(p, name) == "") {
			lacks(name, allocatable.Cmp(amount) < 0)
		}
	}
	return short
}
