package placement

import (
	"math"

	corev1 "k8s.io/api/core/v1"
)

// What a container without a request is taken to use.
const (
	defaultMilliCPURequest = 100
	defaultMemoryRequest   = 200 << 20
)

// utilizationScore is the score of NodeResourcesFit: the weighted mean of what the profile's shape gives each resource.
func (s *search) utilizationScore(n *node) float64 {
	profile := s.pod.profile
	var sum, weights float64
	for _, resource := range profile.ScoredResources {
		_, padded, counts := s.shareOf(n, resource.Name)
		if score := profile.Utilization.at(padded); counts && (score > 0 || !profile.SkipsZeroScores) {
			sum, weights = sum+resource.Weight*score, weights+resource.Weight
		}
	}
	// The Pod count breaks ties, as between nodes that report no allocatable resources. It leans the way of the shape.
	const slight = 1e-6
	tieBreak := slight * float64(n.used.common[podCount]) * (profile.Utilization.at(1) - profile.Utilization.at(0))
	if weights == 0 {
		return tieBreak
	}
	return sum/weights + tieBreak
}

// balanceScore is 1 less the standard deviation of the shares of the resources that would be requested.
func (s *search) balanceScore(n *node) float64 {
	if s.pod.requests.common[cpu]+s.pod.requests.common[memory] == 0 && len(s.pod.requests.others) == 0 {
		return 1 // the Pod changes no node's balance
	}
	var count, sum, squares float64
	for _, resource := range s.pod.profile.BalancedResources {
		if share, _, counts := s.shareOf(n, resource); counts {
			count, sum, squares = count+1, sum+share, squares+share*share
		}
	}
	if count == 0 {
		return 1
	}
	mean := sum / count
	return 1 - math.Sqrt(max(squares/count-mean*mean, 0))
}

// shareOf returns the fraction of a resource that would be requested with the Pod on the node, without and with the
// default requests. A resource does not count if the node has none, or if it is an extended one that the Pod does not
// ask for.
func (s *search) shareOf(n *node, resource corev1.ResourceName) (bare, padded float64, counts bool) {
	pod := s.pod
	var requested, defaults, total float64
	switch resource {
	case corev1.ResourceCPU:
		requested, total = float64(n.used.common[cpu]+pod.requests.common[cpu]), float64(n.allocatable.common[cpu])
		defaults = defaultMilliCPURequest * float64(n.missingRequests.cpu+pod.missingRequests.cpu)
	case corev1.ResourceMemory:
		requested, total = float64(n.used.common[memory]+pod.requests.common[memory]), float64(n.allocatable.common[memory])
		defaults = defaultMemoryRequest * float64(n.missingRequests.memory+pod.missingRequests.memory)
	default:
		asked := pod.requests.other(resource)
		if asked == 0 && resource != corev1.ResourceEphemeralStorage {
			return 0, 0, false
		}
		requested, total = n.used.other(resource)+asked, n.allocatable.other(resource)
		if class := s.devices.classes[resource]; total == 0 && class != "" {
			inUse, all := s.inventory.CountDevices(class, n.name)
			requested, total = float64(inUse)+asked, float64(all)
		}
	}
	if total == 0 {
		return 0, 0, false
	}
	return min(requested/total, 1), min((requested+defaults)/total, 1), true
}
