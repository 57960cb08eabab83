package resource

import (
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// This file has the rules of partitionable devices, which draw on counters that they share.

// While counter sets were in the slice of their devices, a slice and a device could each have this many.
const inlineCounterSets = 32

func validateCounterSets(at check.Field, spec *resourcev1.ResourceSliceSpec) {
	limit, names := inlineCounterSets, check.Unique[string]{}
	if at.Enabled(features.SeparateCounterSlices) {
		limit = resourcev1.ResourceSliceMaxCounterSets
		at.Must(len(spec.SharedCounters) == 0 || len(spec.Devices) == 0, "",
			"only one of `sharedCounters` or `devices` is allowed")
	}
	for at, set := range atMost(at.Child("sharedCounters"), spec.SharedCounters, limit) {
		at.Child("name").Need(set.Name, check.DNSLabel)
		validateCounters(at.Child("counters"), set.Counters, resourcev1.ResourceSliceMaxCountersPerCounterSet)
		names.Add(keyOf(at, "name"), set.Name)
	}
}

func validateConsumptions(at check.Field, consumptions []resourcev1.DeviceCounterConsumption, spec *resourcev1.ResourceSliceSpec) {
	limit, names := inlineCounterSets, check.Unique[string]{}
	if at.Enabled(features.SeparateCounterSlices) {
		limit = resourcev1.ResourceSliceMaxDeviceCounterConsumptionsPerDevice
	}
	for at, c := range atMost(at, consumptions, limit) {
		at.Child("counterSet").Need(c.CounterSet, check.DNSLabel)
		validateCounters(at.Child("counters"), c.Counters, resourcev1.ResourceSliceMaxCountersPerDeviceCounterConsumption)
		names.Add(keyOf(at, "counterSet"), c.CounterSet)
		groups := check.Unique[string]{}
		for at, group := range atMost(at.Child("compatibilityGroups"), c.CompatibilityGroups,
			resourcev1.DeviceCompatibilityGroupsMaxSize) {
			at.Is(group, check.DNSLabel)
			groups.Add(at, group)
		}
		if !at.Enabled(features.SeparateCounterSlices) {
			validateInlineReference(at, c, spec.SharedCounters)
		}
	}
}

// keyOf is where upstream reports a duplicate: at the item's key in the older layout, and at the item in the newer.
func keyOf(item check.Field, key string) check.Field {
	if item.Enabled(features.SeparateCounterSlices) {
		return item
	}
	return item.Child(key)
}

func validateInlineReference(at check.Field, c resourcev1.DeviceCounterConsumption, sets []resourcev1.CounterSet) {
	i := slices.IndexFunc(sets, func(set resourcev1.CounterSet) bool { return set.Name == c.CounterSet })
	if !at.Child("counterSet").Must(i >= 0, c.CounterSet, "must name a counter set in the slice's sharedCounters") {
		return
	}
	for name := range c.Counters {
		_, known := sets[i].Counters[name]
		at.Child("counters").Must(known, name, "must name a counter of that counter set")
	}
}

func validateCounters(at check.Field, counters map[string]resourcev1.Counter, limit int) {
	at.Require(len(counters) > 0)
	at.MaxItems(len(counters), limit)
	for name := range counters {
		at.Key(name).Is(name, check.DNSLabel)
	}
}

// validatePartitionTypes requires that each partition has a type, and that those of one type cost the same.
func validatePartitionTypes(at check.Field, spec *resourcev1.ResourceSliceSpec) {
	attribute := string(*spec.PartitionTypeAttribute)
	validateFullName(at.Child("partitionTypeAttribute"), attribute)
	costs := map[string][]map[string]resourcev1.Counter{}
	for at, device := range check.Each(at.Child("devices"), spec.Devices) {
		if len(device.ConsumesCounters) == 0 {
			continue
		}
		value := device.Attributes[resourcev1.QualifiedName(attribute)].StringValue
		if short, isOwn := strings.CutPrefix(attribute, spec.Driver+"/"); value == nil && isOwn {
			value = device.Attributes[resourcev1.QualifiedName(short)].StringValue
		}
		if value == nil {
			at.Child("attributes").Key(attribute).Required("a partition needs the string attribute that partitionTypeAttribute names")
			continue
		}
		var cost []map[string]resourcev1.Counter
		for _, c := range device.ConsumesCounters {
			cost = append(cost, c.Counters)
		}
		first, seen := costs[*value]
		at.Child("consumesCounters").Must(!seen || equality.Semantic.DeepEqual(first, cost), *value,
			"must be the same for all devices of one partition type")
		if !seen {
			costs[*value] = cost
		}
	}
}
