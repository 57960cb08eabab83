package resource

import (
	"fmt"

	"github.com/blang/semver/v4"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var resourceSlices = &registry.Kind[*resourcev1.ResourceSlice]{
	Resource:            "resourceslices",
	ClusterScoped:       true,
	DeleteReturnsObject: true,
	Drop:                dropFromSlice,
	Generation:          func(s, old *resourcev1.ResourceSlice) bool { return !equality.Semantic.DeepEqual(s.Spec, old.Spec) },
	Validate:            check.Rules(validateSlice),
	ValidateUpdate: check.UpdateRules(func(at check.Field, s, old *resourcev1.ResourceSlice) {
		check.Immutable(at.Child("spec", "driver"), s.Spec.Driver, old.Spec.Driver)
		check.Immutable(at.Child("spec", "pool", "name"), s.Spec.Pool.Name, old.Spec.Pool.Name)
		check.Immutable(at.Child("spec", "nodeName"), s.Spec.NodeName, old.Spec.NodeName)
	}),
	Fields: map[string]func(*resourcev1.ResourceSlice) string{
		resourcev1.ResourceSliceSelectorNodeName: sliceNode,
		resourcev1.ResourceSliceSelectorDriver:   sliceDriver,
		resourcev1.ResourceSliceSelectorPoolName: slicePool,
	},
	IndexedField: resourcev1.ResourceSliceSelectorNodeName,
	Columns: []registry.Column[*resourcev1.ResourceSlice]{
		registry.Text("Node", "The node that has the devices.", sliceNode),
		registry.Text("Driver", "The driver that publishes them.", sliceDriver),
		registry.Text("Pool", "The pool that they belong to.", slicePool),
		registry.Age[*resourcev1.ResourceSlice](),
	},
}

func sliceNode(s *resourcev1.ResourceSlice) string { return ptr.Deref(s.Spec.NodeName, "") }

func sliceDriver(s *resourcev1.ResourceSlice) string { return s.Spec.Driver }

func slicePool(s *resourcev1.ResourceSlice) string { return s.Spec.Pool.Name }

func dropFromSlice(at check.Field, s *resourcev1.ResourceSlice) {
	at, spec := at.Child("spec"), &s.Spec
	check.Drop(at.Child("perDeviceNodeSelection"), features.DRAPartitionableDevices, &spec.PerDeviceNodeSelection)
	check.Drop(at.Child("sharedCounters"), features.DRAPartitionableDevices, &spec.SharedCounters)
	check.Drop(at.Child("partitionTypeAttribute"), features.DRAPartitionableDevicesType, &spec.PartitionTypeAttribute)
	check.Drop(at.Child("skipNodeOperations"), features.DRAOptionalNodeOperations, &spec.SkipNodeOperations)
	for i := range spec.Devices {
		dropFromDevice(at.Child("devices").Index(i), &spec.Devices[i])
	}
}

func dropFromDevice(at check.Field, d *resourcev1.Device) {
	check.Drop(at.Child("consumesCounters"), features.DRAPartitionableDevices, &d.ConsumesCounters)
	check.Drop(at.Child("nodeName"), features.DRAPartitionableDevices, &d.NodeName)
	check.Drop(at.Child("nodeSelector"), features.DRAPartitionableDevices, &d.NodeSelector)
	check.Drop(at.Child("allNodes"), features.DRAPartitionableDevices, &d.AllNodes)
	check.Drop(at.Child("taints"), features.DRADeviceTaints, &d.Taints)
	check.Drop(at.Child("bindsToNode"), features.DRADeviceBindingConditions, &d.BindsToNode)
	check.Drop(at.Child("bindingConditions"), features.DRADeviceBindingConditions, &d.BindingConditions)
	check.Drop(at.Child("bindingFailureConditions"), features.DRADeviceBindingConditions, &d.BindingFailureConditions)
	check.Drop(at.Child("allowMultipleAllocations"), features.DRAConsumableCapacity, &d.AllowMultipleAllocations)
	check.Drop(at.Child("nodeAllocatableResources"), features.DRANodeAllocatableResources, &d.NodeAllocatableResources)
	for name, capacity := range d.Capacity {
		check.Drop(at.Child("capacity").Key(string(name)).Child("requestPolicy"), features.DRAConsumableCapacity, &capacity.RequestPolicy)
		d.Capacity[name] = capacity
	}
	for name, attribute := range d.Attributes {
		at := at.Child("attributes").Key(string(name))
		check.Drop(at.Child("ints"), features.DRAListTypeAttributes, &attribute.IntValues)
		check.Drop(at.Child("bools"), features.DRAListTypeAttributes, &attribute.BoolValues)
		check.Drop(at.Child("strings"), features.DRAListTypeAttributes, &attribute.StringValues)
		check.Drop(at.Child("versions"), features.DRAListTypeAttributes, &attribute.VersionValues)
		d.Attributes[name] = attribute
	}
}

func validateSlice(at check.Field, s *resourcev1.ResourceSlice) {
	at, spec := at.Child("spec"), &s.Spec
	podspec.ValidateCSIDriverName(at.Child("driver"), spec.Driver)
	validatePoolName(at.Child("pool", "name"), spec.Pool.Name)
	check.Min(at.Child("pool", "generation"), spec.Pool.Generation, 0)
	check.Min(at.Child("pool", "resourceSliceCount"), spec.Pool.ResourceSliceCount, 1)
	validateReach(at, spec)
	names := check.Unique[string]{}
	for at, device := range atMost(at.Child("devices"), spec.Devices, resourcev1.ResourceSliceMaxDevices) {
		validateDevice(at, device)
		names.Add(at.Child("name"), device.Name)
	}
}

// validateReach checks which nodes can use the devices.
func validateReach(at check.Field, spec *resourcev1.ResourceSliceSpec) {
	if spec.NodeName != nil {
		at.Child("nodeName").Is(*spec.NodeName, check.DNSSubdomain)
	}
	if selector := spec.NodeSelector; selector != nil {
		podspec.ValidateNodeSelector(at.Child("nodeSelector"), selector)
		terms := selector.NodeSelectorTerms
		at.Child("nodeSelector", "nodeSelectorTerms").Must(len(terms) == 1, terms, "must have exactly one node selector term")
	}
	at.Child("allNodes").Must(ptr.Deref(spec.AllNodes, true), false, "must be either unset or set to true")
	const rule = "exactly one of `nodeName`, `nodeSelector` or `allNodes` is required"
	if n := check.Count(ptr.Deref(spec.NodeName, "") != "", spec.NodeSelector != nil, ptr.Deref(spec.AllNodes, false)); n == 0 {
		at.Required(rule)
	} else if n > 1 {
		at.Invalid(field.OmitValueType{}, rule)
	}
}

func validateDevice(at check.Field, d resourcev1.Device) {
	const limit = resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice
	at.Child("name").Is(d.Name, check.DNSLabel)
	total := len(d.Attributes) + len(d.Capacity)
	at.Must(total <= limit, total, fmt.Sprintf("the total number of attributes and capacities must not exceed %d", limit))
	for name := range d.Capacity {
		validateAttributeName(at.Child("capacity").Key(string(name)), string(name))
	}
	for name, attribute := range d.Attributes {
		at := at.Child("attributes").Key(string(name))
		validateAttributeName(at, string(name))
		validateAttribute(at, attribute)
	}
}

func validateAttribute(at check.Field, a resourcev1.DeviceAttribute) {
	if a.StringValue != nil {
		at.Child("string").MaxBytes(len(*a.StringValue), resourcev1.DeviceAttributeMaxValueLength)
	}
	if a.VersionValue != nil {
		_, err := semver.Parse(*a.VersionValue)
		at.Child("version").Must(err == nil, *a.VersionValue, "must be a string compatible with semver.org spec 2.0.0")
		at.Child("version").MaxBytes(len(*a.VersionValue), resourcev1.DeviceAttributeMaxValueLength)
	}
	const rule = "exactly one value must be specified"
	if n := check.Count(a.IntValue != nil, a.BoolValue != nil, a.StringValue != nil, a.VersionValue != nil); n == 0 {
		at.Required(rule)
	} else if n > 1 {
		at.Invalid(a, rule)
	}
}
