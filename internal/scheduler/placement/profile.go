package placement

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/setpoint/setpoint/internal/api/deviceallocator"
)

// A Plugin is the part of the algorithm that upstream's plugin of the same name does.
type Plugin int

// The plugins that filter or score nodes.
const (
	NodeUnschedulable Plugin = iota
	TaintToleration
	NodeAffinity
	NodeDeclaredFeatures
	NodePorts
	NodeResourcesFit
	VolumeRestrictions
	NodeVolumeLimits
	VolumeBinding
	VolumeZone
	PodTopologySpread
	InterPodAffinity
	DynamicResources
	NodeResourcesBalancedAllocation
	ImageLocality

	pluginCount
)

// A Profile says how to place the Pods that have one schedulerName. It must not change once a Pod has been made with it.
type Profile struct {
	// SkipsFilter is true for each plugin whose filter is switched off.
	SkipsFilter [pluginCount]bool
	// Weights are 0 for a plugin that does not score.
	Weights [pluginCount]float64
	// SkipsPreemption keeps the profile's Pods from evicting others.
	SkipsPreemption bool
	// SkipsDeallocation leaves a claim its devices even if they keep its Pod from being placed.
	SkipsDeallocation bool
	// PercentageOfNodesToScore makes a search go on until that share of all nodes fits, and not only minFeasibleNodes.
	PercentageOfNodesToScore int
	// Preemption compares so many nodes, or this percentage of those on which it may help if that is more.
	MinCandidateNodes, MinCandidateNodesPercentage int

	// Utilization scores a node by the share of each of ScoredResources that would be requested.
	Utilization     Shape
	ScoredResources []WeightedResource
	// SkipsZeroScores leaves a resource that scores 0 out of the mean, as RequestedToCapacityRatio does.
	SkipsZeroScores   bool
	BalancedResources []corev1.ResourceName
	// IgnoredResources are extended resources that no node is refused for, and IgnoredResourceGroups their domains.
	IgnoredResources, IgnoredResourceGroups []string

	// These add to each Pod's own node affinity. Either may be nil.
	RequiredNodes  *nodeaffinity.NodeSelector
	PreferredNodes *nodeaffinity.PreferredSchedulingTerms

	// HardPodAffinityWeight is what a placed Pod's required affinity adds to the score of the Pods that it selects.
	HardPodAffinityWeight int
	// IgnoresPreferredTermsOfExistingPods applies only to a Pod that has no preferred terms itself.
	IgnoresPreferredTermsOfExistingPods bool

	// DefaultConstraints spread a Pod that has no constraints. They have no selector, since its Services and its
	// controller give one. SystemSpread says that they are upstream's built-in ones, which need no label on any node.
	DefaultConstraints []corev1.TopologySpreadConstraint
	SystemSpread       bool

	// StorageUtilization scores a node by the share of the storage there that the Pod's unbound claims would take.
	StorageUtilization Shape
	// FilterTimeout limits the search for devices, and BindingTimeout the wait for their binding conditions.
	FilterTimeout, BindingTimeout time.Duration
}

// A WeightedResource is a resource with its weight in the score of NodeResourcesFit.
type WeightedResource struct {
	Name   corev1.ResourceName
	Weight float64
}

// DefaultProfile returns upstream's default profile.
func DefaultProfile() *Profile {
	return &Profile{
		Weights: [pluginCount]float64{
			TaintToleration: 3, NodeAffinity: 2, PodTopologySpread: 2, InterPodAffinity: 2, DynamicResources: 2,
			NodeResourcesFit: 1, NodeResourcesBalancedAllocation: 1, ImageLocality: 1, VolumeBinding: 1,
		},
		MinCandidateNodes:     minFeasibleNodes,
		Utilization:           LeastAllocated(),
		ScoredResources:       []WeightedResource{{corev1.ResourceCPU, 1}, {corev1.ResourceMemory, 1}},
		BalancedResources:     []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory},
		HardPodAffinityWeight: 1,
		DefaultConstraints: []corev1.TopologySpreadConstraint{
			{TopologyKey: corev1.LabelHostname, MaxSkew: defaultNodeSkew, WhenUnsatisfiable: corev1.ScheduleAnyway},
			{TopologyKey: corev1.LabelTopologyZone, MaxSkew: defaultZoneSkew, WhenUnsatisfiable: corev1.ScheduleAnyway},
		},
		SystemSpread:       true,
		StorageUtilization: LeastAllocated(),
		FilterTimeout:      deviceallocator.DefaultTimeout,
		BindingTimeout:     10 * time.Minute,
	}
}

var defaultProfile = DefaultProfile()

func (p *Profile) filters(plugin Plugin) bool { return !p.SkipsFilter[plugin] }

func (p *Profile) ignores(resource corev1.ResourceName) bool {
	domain, _, isExtended := strings.Cut(string(resource), "/")
	return isExtended && (slices.Contains(p.IgnoredResources, string(resource)) || slices.Contains(p.IgnoredResourceGroups, domain))
}

// A Shape maps a utilization to a score, along straight lines between its points, which are in rising order.
type Shape []ShapePoint

// A ShapePoint has both values between 0 and 1.
type ShapePoint struct{ Utilization, Score float64 }

// LeastAllocated prefers the emptiest node.
func LeastAllocated() Shape { return Shape{{0, 1}, {1, 0}} }

// MostAllocated prefers the fullest node.
func MostAllocated() Shape { return Shape{{0, 0}, {1, 1}} }

func (s Shape) at(utilization float64) float64 {
	for i, to := range s {
		if utilization > to.Utilization {
			continue
		}
		if i == 0 {
			return to.Score
		}
		from := s[i-1]
		return from.Score + (to.Score-from.Score)*(utilization-from.Utilization)/(to.Utilization-from.Utilization)
	}
	return s[len(s)-1].Score
}
