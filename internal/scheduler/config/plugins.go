package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// A plugin describes one of upstream's default plugins. Its lists are of extension points, between spaces.
type plugin struct {
	// points are all that it has.
	points string
	// filterNeeds and scoreNeeds are those without which its filter and its score do not work, upstream either.
	filterNeeds, scoreNeeds string
	// required says why it cannot be switched off, if so.
	required string
}

var plugins = map[string]plugin{
	"SchedulingGates":                 {points: "preEnqueue", required: "the API server refuses to bind a Pod that has a gate"},
	"PrioritySort":                    {points: "queueSort", required: "there is no other order for the queue"},
	"DefaultBinder":                   {points: "bind", required: "there is no other way to bind a Pod"},
	"DefaultPreemption":               {points: "preEnqueue postFilter podGroupPostFilter"},
	"NodeName":                        {points: "filter"}, // no Pod that waits for a node has a nodeName
	"NodeUnschedulable":               {points: "filter"},
	"TaintToleration":                 {points: "filter preScore score", scoreNeeds: "preScore"},
	"NodeAffinity":                    {points: "preFilter filter preScore score"},
	"NodeDeclaredFeatures":            {points: "preFilter filter", filterNeeds: "preFilter"},
	"NodePorts":                       {points: "preFilter filter", filterNeeds: "preFilter"},
	"NodeResourcesFit":                {points: "preFilter filter preScore score placementScore", filterNeeds: "preFilter"},
	"VolumeRestrictions":              {points: "preFilter filter", filterNeeds: "preFilter"},
	"NodeVolumeLimits":                {points: "preFilter filter"},
	"VolumeZone":                      {points: "preFilter filter"},
	"PodTopologySpread":               {points: "preFilter filter preScore score", filterNeeds: "preFilter", scoreNeeds: "preScore"},
	"InterPodAffinity":                {points: "preFilter filter preScore score", filterNeeds: "preFilter", scoreNeeds: "preScore"},
	"NodeResourcesBalancedAllocation": {points: "preScore score"},
	"ImageLocality":                   {points: "score"},
	"VolumeBinding": {
		points: "preFilter filter preScore score reserve preBind", filterNeeds: "preFilter reserve preBind",
	},
	"DynamicResources": {
		points: "preEnqueue preFilter filter postFilter score reserve preBind", filterNeeds: "preFilter reserve preBind",
	},
}

// placementPlugins are those that filter or score.
var placementPlugins = map[string]placement.Plugin{
	"NodeUnschedulable": placement.NodeUnschedulable, "TaintToleration": placement.TaintToleration,
	"NodeAffinity": placement.NodeAffinity, "NodeDeclaredFeatures": placement.NodeDeclaredFeatures,
	"NodePorts": placement.NodePorts, "NodeResourcesFit": placement.NodeResourcesFit,
	"VolumeRestrictions": placement.VolumeRestrictions, "NodeVolumeLimits": placement.NodeVolumeLimits,
	"VolumeBinding": placement.VolumeBinding, "VolumeZone": placement.VolumeZone,
	"PodTopologySpread": placement.PodTopologySpread, "InterPodAffinity": placement.InterPodAffinity,
	"DynamicResources": placement.DynamicResources, "ImageLocality": placement.ImageLocality,
	"NodeResourcesBalancedAllocation": placement.NodeResourcesBalancedAllocation,
}

// absentPlugins are upstream's, in other versions or behind a gate. Switching one off is no typing error.
var absentPlugins = sets.New(
	"AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits", "SelectorSpread", "GangScheduling",
)

func pointsOf(p configv1.Plugins) map[string]configv1.PluginSet {
	return map[string]configv1.PluginSet{
		"preEnqueue": p.PreEnqueue, "queueSort": p.QueueSort, "preFilter": p.PreFilter, "filter": p.Filter,
		"postFilter": p.PostFilter, "preScore": p.PreScore, "score": p.Score, "reserve": p.Reserve, "permit": p.Permit,
		"preBind": p.PreBind, "bind": p.Bind, "postBind": p.PostBind, multiPoint: p.MultiPoint,
		"placementGenerate": p.PlacementGenerate, "placementScore": p.PlacementScore,
		"podGroupPostFilter": p.PodGroupPostFilter,
	}
}

const multiPoint = "multiPoint"

func applyPlugins(profile *placement.Profile, given configv1.Plugins) error {
	points := pointsOf(given)
	var errs []error
	for _, point := range slices.Sorted(maps.Keys(points)) {
		errs = append(errs, checkNames(point, points[point]))
	}
	for _, name := range slices.Sorted(maps.Keys(plugins)) {
		p := plugins[name]
		runs := func(point string) bool {
			return p.has(point) && isOn(name, points[point], isOn(name, given.MultiPoint, true))
		}
		if p.required != "" && !runs(p.points) {
			errs = append(errs, fmt.Errorf("the plugin %s cannot be switched off: %s", name, p.required))
		}
		for _, step := range [][2]string{{"filter", p.filterNeeds}, {"score", p.scoreNeeds}} {
			for needed := range strings.FieldsSeq(step[1]) {
				if runs(step[0]) && !runs(needed) {
					errs = append(errs, fmt.Errorf("the plugin %s is on at %s, and so cannot be off at %s", name, step[0], needed))
				}
			}
		}
		switch name {
		case "DefaultPreemption":
			profile.SkipsPreemption = !runs("postFilter")
		case "DynamicResources":
			profile.SkipsDeallocation = !runs("postFilter")
		}
		if id, places := placementPlugins[name]; places {
			profile.SkipsFilter[id] = p.has("filter") && !runs("filter")
			if entry := cmp.Or(find(given.Score.Enabled, name), find(given.MultiPoint.Enabled, name)); entry != nil {
				profile.Weights[id] = float64(max(ptr.Deref(entry.Weight, 0), 1)) // named without one, it loses its default weight
			}
			if !runs("score") {
				profile.Weights[id] = 0
			}
		}
	}
	return errors.Join(errs...)
}

func (p plugin) has(point string) bool { return slices.Contains(strings.Fields(p.points), point) }

// isOn applies one list of enabled and disabled plugins, in which enabling wins.
func isOn(name string, set configv1.PluginSet, otherwise bool) bool {
	return find(set.Enabled, name) != nil || otherwise && find(set.Disabled, name) == nil && find(set.Disabled, "*") == nil
}

func find(list []configv1.Plugin, name string) *configv1.Plugin {
	if i := slices.IndexFunc(list, func(p configv1.Plugin) bool { return p.Name == name }); i >= 0 {
		return &list[i]
	}
	return nil
}

func checkNames(point string, set configv1.PluginSet) error {
	var errs []error
	for i, entry := range set.Enabled {
		var problem error
		switch p, known := plugins[entry.Name]; {
		case !known:
			problem = unknownPlugin(entry.Name)
		case point != multiPoint && !p.has(point):
			problem = fmt.Errorf("the plugin %s has no such extension point", entry.Name)
		case find(set.Enabled[:i], entry.Name) != nil:
			problem = fmt.Errorf("the plugin %s is named twice", entry.Name)
		case ptr.Deref(entry.Weight, 0) < 0:
			problem = fmt.Errorf("the weight of %s is negative", entry.Name)
		default:
			continue
		}
		errs = append(errs, fmt.Errorf("plugins.%s.enabled: %w", point, problem))
	}
	for _, entry := range set.Disabled {
		if _, known := plugins[entry.Name]; !known && entry.Name != "*" && !absentPlugins.Has(entry.Name) {
			errs = append(errs, fmt.Errorf("plugins.%s.disabled: %w", point, unknownPlugin(entry.Name)))
		}
	}
	return errors.Join(errs...)
}

func unknownPlugin(name string) error {
	return fmt.Errorf("the plugin %q is not supported: there are %s", name, strings.Join(slices.Sorted(maps.Keys(plugins)), ", "))
}
