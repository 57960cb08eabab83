package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// argumentReaders has the plugins that take arguments.
var argumentReaders = map[string]func(*placement.Profile, configv1.PluginConfig) error{
	"DefaultPreemption":               reader(applyPreemption),
	"DynamicResources":                reader(applyDevices),
	"InterPodAffinity":                reader(applyPodAffinity),
	"NodeAffinity":                    reader(applyNodeAffinity),
	"NodeResourcesBalancedAllocation": reader(applyBalance),
	"NodeResourcesFit":                reader(applyFit),
	"PodTopologySpread":               reader(applySpread),
	"VolumeBinding":                   reader(applyVolumes),
}

func applyArguments(profile *placement.Profile, configs []configv1.PluginConfig) error {
	var errs []error
	for i, config := range configs {
		var err error
		switch _, known := plugins[config.Name]; {
		case !known:
			err = unknownPlugin(config.Name)
		case slices.ContainsFunc(configs[:i], func(c configv1.PluginConfig) bool { return c.Name == config.Name }):
			err = errors.New("it is there twice")
		case len(config.Args.Raw) == 0:
		case argumentReaders[config.Name] != nil:
			err = argumentReaders[config.Name](profile, config)
		case string(config.Args.Raw) != "{}":
			err = errors.New("the plugin takes no arguments")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("pluginConfig of %s: %w", config.Name, err))
		}
	}
	return errors.Join(errs...)
}

// reader decodes a plugin's arguments for the function that applies them.
func reader[Args any, Pointer interface {
	*Args
	GetObjectKind() schema.ObjectKind
}](apply func(*placement.Profile, Pointer) error) func(*placement.Profile, configv1.PluginConfig) error {
	return func(profile *placement.Profile, config configv1.PluginConfig) error {
		args := new(Args)
		if err := decode(config.Args.Raw, args); err != nil {
			return err
		}
		if kind := Pointer(args).GetObjectKind().GroupVersionKind().Kind; kind != "" && kind != config.Name+"Args" {
			return fmt.Errorf("its kind is %s, and must be %sArgs", kind, config.Name)
		}
		return apply(profile, args)
	}
}

func applyPreemption(profile *placement.Profile, args *configv1.DefaultPreemptionArgs) error {
	profile.MinCandidateNodes = int(ptr.Deref(args.MinCandidateNodesAbsolute, 100))
	profile.MinCandidateNodesPercentage = int(ptr.Deref(args.MinCandidateNodesPercentage, 10))
	if profile.MinCandidateNodes == 0 && profile.MinCandidateNodesPercentage == 0 {
		return errors.New("minCandidateNodesAbsolute and minCandidateNodesPercentage cannot both be 0")
	}
	return errors.Join(inRange("minCandidateNodesAbsolute", profile.MinCandidateNodes, 0, math.MaxInt32),
		inRange("minCandidateNodesPercentage", profile.MinCandidateNodesPercentage, 0, 100))
}

func applyDevices(profile *placement.Profile, args *configv1.DynamicResourcesArgs) error {
	if args.FilterTimeout != nil {
		profile.FilterTimeout = args.FilterTimeout.Duration
	}
	if args.BindingTimeout != nil {
		profile.BindingTimeout = args.BindingTimeout.Duration
	}
	switch {
	case profile.FilterTimeout < 0:
		return errors.New("filterTimeout is negative")
	case profile.BindingTimeout < time.Second:
		return errors.New("bindingTimeout must be at least 1s")
	}
	return nil
}

func applyPodAffinity(profile *placement.Profile, args *configv1.InterPodAffinityArgs) error {
	profile.HardPodAffinityWeight = int(ptr.Deref(args.HardPodAffinityWeight, 1))
	profile.IgnoresPreferredTermsOfExistingPods = args.IgnorePreferredTermsOfExistingPods
	return inRange("hardPodAffinityWeight", profile.HardPodAffinityWeight, 0, 100)
}

func applyNodeAffinity(profile *placement.Profile, args *configv1.NodeAffinityArgs) error {
	added := ptr.Deref(args.AddedAffinity, corev1.NodeAffinity{})
	var requiredErr, preferredErr error
	if required := added.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		profile.RequiredNodes, requiredErr = nodeaffinity.NewNodeSelector(required)
	}
	if preferred := added.PreferredDuringSchedulingIgnoredDuringExecution; len(preferred) > 0 {
		profile.PreferredNodes, preferredErr = nodeaffinity.NewPreferredSchedulingTerms(preferred)
	}
	if err := errors.Join(requiredErr, preferredErr); err != nil {
		return fmt.Errorf("addedAffinity: %w", err)
	}
	return nil
}

func applyBalance(profile *placement.Profile, args *configv1.NodeResourcesBalancedAllocationArgs) error {
	if len(args.Resources) > 0 {
		profile.BalancedResources = nil
	}
	for _, r := range args.Resources {
		if r.Weight != 0 && r.Weight != 1 || slices.Contains(profile.BalancedResources, corev1.ResourceName(r.Name)) {
			return fmt.Errorf("resources must have %s only once, and with the weight 1", r.Name)
		}
		profile.BalancedResources = append(profile.BalancedResources, corev1.ResourceName(r.Name))
	}
	return nil
}

func applyFit(profile *placement.Profile, args *configv1.NodeResourcesFitArgs) (err error) {
	profile.IgnoredResources, profile.IgnoredResourceGroups = args.IgnoredResources, args.IgnoredResourceGroups
	for _, name := range slices.Concat(args.IgnoredResources, args.IgnoredResourceGroups) {
		if len(content.IsLabelKey(name)) > 0 || strings.Contains(name, "/") && slices.Contains(args.IgnoredResourceGroups, name) {
			return fmt.Errorf("%q is neither a name for ignoredResources nor a domain for ignoredResourceGroups", name)
		}
	}
	strategy := args.ScoringStrategy
	if strategy == nil {
		return nil
	}
	if len(strategy.Resources) > 0 {
		profile.ScoredResources = nil
	}
	for _, r := range strategy.Resources {
		if err := inRange("the weight of "+r.Name, cmp.Or(r.Weight, 1), 1, 100); err != nil {
			return err
		}
		profile.ScoredResources = append(profile.ScoredResources,
			placement.WeightedResource{Name: corev1.ResourceName(r.Name), Weight: float64(cmp.Or(r.Weight, 1))})
	}
	switch ratio := strategy.RequestedToCapacityRatio; {
	case strategy.Type == configv1.RequestedToCapacityRatio:
		profile.SkipsZeroScores = true
		profile.Utilization, err = shapeOf(ptr.Deref(ratio, configv1.RequestedToCapacityRatioParam{}).Shape)
	case strategy.Type != configv1.LeastAllocated && strategy.Type != configv1.MostAllocated:
		err = fmt.Errorf("scoringStrategy.type is %q, and must be LeastAllocated, MostAllocated or RequestedToCapacityRatio",
			strategy.Type)
	case ratio != nil:
		err = fmt.Errorf("requestedToCapacityRatio has no effect with the type %s", strategy.Type)
	case strategy.Type == configv1.MostAllocated:
		profile.Utilization = placement.MostAllocated()
	}
	return err
}

func shapeOf(points []configv1.UtilizationShapePoint) (shape placement.Shape, err error) {
	const maxUtilization, maxScore = 100, 10
	if len(points) == 0 {
		return nil, errors.New("the shape needs at least one point")
	}
	for i, point := range points {
		if i > 0 && point.Utilization <= points[i-1].Utilization {
			return nil, errors.New("the points of the shape must be in rising order of utilization")
		}
		err = errors.Join(err, inRange("a utilization of the shape", point.Utilization, 0, maxUtilization),
			inRange("a score of the shape", point.Score, 0, maxScore))
		shape = append(shape, placement.ShapePoint{
			Utilization: float64(point.Utilization) / maxUtilization, Score: float64(point.Score) / maxScore,
		})
	}
	return shape, err
}

func applySpread(profile *placement.Profile, args *configv1.PodTopologySpreadArgs) error {
	switch cmp.Or(args.DefaultingType, configv1.SystemDefaulting) {
	case configv1.ListDefaulting:
		profile.DefaultConstraints, profile.SystemSpread = args.DefaultConstraints, false
	case configv1.SystemDefaulting:
		if len(args.DefaultConstraints) > 0 {
			return errors.New("defaultConstraints need the defaultingType List")
		}
	default:
		return fmt.Errorf("defaultingType is %q, and must be System or List", args.DefaultingType)
	}
	for i, c := range args.DefaultConstraints {
		var problem string
		switch {
		case c.MaxSkew <= 0:
			problem = "maxSkew must be greater than 0"
		case len(content.IsLabelKey(c.TopologyKey)) > 0:
			problem = "topologyKey must be the key of a label"
		case c.WhenUnsatisfiable != corev1.DoNotSchedule && c.WhenUnsatisfiable != corev1.ScheduleAnyway:
			problem = "whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway"
		case c.LabelSelector != nil:
			problem = "labelSelector must be left out, since each Pod's Services and controller give one"
		case slices.ContainsFunc(args.DefaultConstraints[:i], func(other corev1.TopologySpreadConstraint) bool {
			return other.TopologyKey == c.TopologyKey && other.WhenUnsatisfiable == c.WhenUnsatisfiable
		}):
			problem = "topologyKey and whenUnsatisfiable are those of an earlier constraint"
		default:
			continue
		}
		return fmt.Errorf("defaultConstraints[%d].%s", i, problem)
	}
	return nil
}

func applyVolumes(profile *placement.Profile, args *configv1.VolumeBindingArgs) (err error) {
	// Upstream writes its default into every file that it generates, so that one value must pass.
	const upstreamDefault = 600
	if ptr.Deref(args.BindTimeoutSeconds, upstreamDefault) != upstreamDefault {
		return errors.New("bindTimeoutSeconds is not supported: a Pod keeps its node until its volumes are bound, or cannot be")
	}
	if len(args.Shape) > 0 {
		profile.StorageUtilization, err = shapeOf(args.Shape)
	}
	return err
}
