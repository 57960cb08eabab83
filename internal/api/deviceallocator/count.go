package deviceallocator

import (
	"context"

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
