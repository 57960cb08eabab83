package deviceallocator

import (
	"context"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

// CountDevices counts the devices of a class that are local to a node, and how many of those are in use.
func (i *Inventory) CountDevices(class, node string) (inUse, all int) {
	i.derive()
	for _, slice := range i.local[node] {
		for at := range slice.Spec.Devices {
			device := &slice.Spec.Devices[at]
			if !i.isOfClass(class, slice.Spec.Driver, device) {
				continue
			}
			all++
			if structured.IsDeviceAllocated(structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, device.Name), &i.inUse) {
				inUse++
			}
		}
	}
	return inUse, all
}

// isOfClass is false if a selector cannot be evaluated, which a search reports.
func (i *Inventory) isOfClass(class, driver string, device *resourcev1.Device) bool {
	if !i.HasClass(class) {
		return false
	}
	for _, selector := range i.classes[class].Spec.Selectors {
		if selector.CEL == nil {
			return false
		}
		compiled := i.compiler().GetOrCompile(selector.CEL.Expression)
		if compiled.Error != nil {
			return false
		}
		if matches, _, err := compiled.DeviceMatches(context.Background(), cel.Device{
			Driver: driver, AllowMultipleAllocations: device.AllowMultipleAllocations,
			Attributes: device.Attributes, Capacity: device.Capacity,
		}); err != nil || !matches {
			return false
		}
	}
	return true
}

// OnlyNodeOf returns the one node on which freeing the devices of an allocation can help, or "" if there may be several.
// That is so for a device that is not local to a node, and for one whose counters other nodes' devices may share.
func (i *Inventory) OnlyNodeOf(allocation *resourcev1.AllocationResult) string {
	selector := allocation.NodeSelector
	if selector == nil || len(selector.NodeSelectorTerms) != 1 || len(selector.NodeSelectorTerms[0].MatchFields) != 1 ||
		len(selector.NodeSelectorTerms[0].MatchFields[0].Values) != 1 {
		return ""
	}
	node := selector.NodeSelectorTerms[0].MatchFields[0].Values[0]
	i.derive()
	for _, result := range allocation.Devices.Results {
		isPlain := func(d resourcev1.Device) bool { return d.Name == result.Device && len(d.ConsumesCounters) == 0 }
		if !slices.ContainsFunc(i.local[node], func(slice *resourcev1.ResourceSlice) bool {
			return slice.Spec.Driver == result.Driver && slice.Spec.Pool.Name == result.Pool &&
				slices.ContainsFunc(slice.Spec.Devices, isPlain)
		}) {
			return ""
		}
	}
	return node
}
