package resource

import (
	"context"
	"fmt"
	"slices"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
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
	Resource:             "resourceslices",
	ClusterScoped:        true,
	DeleteReturnsObject:  true,
	Drop:                 dropFromSlice,
	PrepareCreate:        func(_ context.Context, s *resourcev1.ResourceSlice) { stampSlice(s, nil) },
	PrepareUpdate:        func(_ context.Context, s, old *resourcev1.ResourceSlice) { stampSlice(s, old.Spec.Devices) },
	Generation:           func(s, old *resourcev1.ResourceSlice) bool { return !equality.Semantic.DeepEqual(s.Spec, old.Spec) },
	DropRaisesGeneration: true,
	Validate:             check.Rules(validateSlice),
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
	FieldsNeed:   map[string]features.Feature{resourcev1.ResourceSliceSelectorPoolName: features.ResourceSlicePoolSelector},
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
	for i := range d.ConsumesCounters {
		check.Drop(at.Child("consumesCounters").Index(i).Child("compatibilityGroups"), features.DRADeviceCompatibilityGroups,
			&d.ConsumesCounters[i].CompatibilityGroups)
	}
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
		at := at.Child("capacity").Key(string(name))
		if check.Drop(at.Child("requestPolicy"), features.DRAConsumableCapacity, &capacity.RequestPolicy) {
			d.Capacity[name] = capacity
		}
	}
	for name, attribute := range d.Attributes {
		at := at.Child("attributes").Key(string(name))
		if check.Count(
			check.Drop(at.Child("ints"), features.DRAListTypeAttributes, &attribute.IntValues),
			check.Drop(at.Child("bools"), features.DRAListTypeAttributes, &attribute.BoolValues),
			check.Drop(at.Child("strings"), features.DRAListTypeAttributes, &attribute.StringValues),
			check.Drop(at.Child("versions"), features.DRAListTypeAttributes, &attribute.VersionValues),
		) > 0 { // a stored object, which is only searched, must not be written to
			d.Attributes[name] = attribute
		}
	}
}

func validateSlice(at check.Field, s *resourcev1.ResourceSlice) {
	at, spec := at.Child("spec"), &s.Spec
	podspec.ValidateCSIDriverName(at.Child("driver"), spec.Driver)
	validatePoolName(at.Child("pool", "name"), spec.Pool.Name)
	check.Min(at.Child("pool", "generation"), spec.Pool.Generation, 0)
	check.Min(at.Child("pool", "resourceSliceCount"), spec.Pool.ResourceSliceCount, 1)
	perDevice := spec.PerDeviceNodeSelection
	at.Child("perDeviceNodeSelection").Must(ptr.Deref(perDevice, true), false, onlyTrue)
	requireOne(at, "exactly one of `nodeName`, `nodeSelector`, `allNodes` or `perDeviceNodeSelection` is required",
		validateReach(at, spec.NodeName, spec.NodeSelector, spec.AllNodes)+check.Count(ptr.Deref(perDevice, false)))
	validateCounterSets(at, spec)
	validateSkippedOperations(at.Child("skipNodeOperations"), spec.SkipNodeOperations)
	if spec.PartitionTypeAttribute != nil {
		validatePartitionTypes(at, spec)
	}
	limit, names := resourcev1.ResourceSliceMaxDevices, check.Unique[string]{}
	if at.Enabled(features.SeparateCounterSlices) && slices.ContainsFunc(spec.Devices, isAdvanced) {
		limit = resourcev1.ResourceSliceMaxDevicesWithAdvancedFeatures
	}
	for at, device := range atMost(at.Child("devices"), spec.Devices, limit) {
		validateDevice(at, device, spec)
		names.Add(at.Child("name"), device.Name)
	}
}

// isAdvanced reports whether a device has fields that make it large, so that fewer fit into a slice.
func isAdvanced(d resourcev1.Device) bool {
	for _, a := range d.Attributes {
		if listLength(a) > 0 {
			return true
		}
	}
	return len(d.Taints)+len(d.ConsumesCounters) > 0
}

func listLength(a resourcev1.DeviceAttribute) int {
	return len(a.IntValues) + len(a.BoolValues) + len(a.StringValues) + len(a.VersionValues)
}

const onlyTrue = "must be either unset or set to true"

// validateReach checks the fields that say which nodes can use a slice or a device, and counts those that are set.
func validateReach(at check.Field, nodeName *string, selector *corev1.NodeSelector, allNodes *bool) (set int) {
	if nodeName != nil {
		at.Child("nodeName").Is(*nodeName, check.DNSSubdomain)
	}
	if selector != nil {
		podspec.ValidateNodeSelector(at.Child("nodeSelector"), selector)
		terms := selector.NodeSelectorTerms
		at.Child("nodeSelector", "nodeSelectorTerms").Must(len(terms) == 1, terms, "must have exactly one node selector term")
	}
	at.Child("allNodes").Must(ptr.Deref(allNodes, true), false, onlyTrue)
	return check.Count(ptr.Deref(nodeName, "") != "", selector != nil, ptr.Deref(allNodes, false))
}

func requireOne(at check.Field, rule string, set int) {
	if set == 0 {
		at.Required(rule)
	} else if set > 1 {
		at.Invalid(field.OmitValueType{}, rule)
	}
}

func validateDevice(at check.Field, d resourcev1.Device, spec *resourcev1.ResourceSliceSpec) {
	const limit = resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice
	at.Child("name").Is(d.Name, check.DNSLabel)
	total := len(d.Attributes) + len(d.Capacity)
	at.Must(total <= limit, total, fmt.Sprintf("the total number of attributes and capacities must not exceed %d", limit))
	for name, capacity := range d.Capacity {
		at := at.Child("capacity").Key(string(name))
		validateAttributeName(at, string(name))
		if capacity.RequestPolicy != nil && ptr.Deref(d.AllowMultipleAllocations, false) {
			validateRequestPolicy(at.Child("requestPolicy"), capacity.RequestPolicy, capacity.Value)
		} else if capacity.RequestPolicy != nil {
			at.Child("requestPolicy").Forbidden("allowMultipleAllocations must be true")
		}
	}
	validateAttributes(at, d.Attributes)
	for at, taint := range atMost(at.Child("taints"), d.Taints, resourcev1.DeviceTaintsMaxLength) {
		validateTaint(at, taint)
	}
	validateConsumptions(at.Child("consumesCounters"), d.ConsumesCounters, spec)
	validateBindingConditions(at, d.BindingConditions, d.BindingFailureConditions)
	validateNodeAllocatable(at.Child("nodeAllocatableResources"), d)
	if ptr.Deref(spec.PerDeviceNodeSelection, false) {
		requireOne(at, "exactly one of `nodeName`, `nodeSelector` or `allNodes` is required with `perDeviceNodeSelection`",
			validateReach(at, d.NodeName, d.NodeSelector, d.AllNodes))
	} else {
		at.Must(d.NodeName == nil && d.NodeSelector == nil && d.AllNodes == nil, field.OmitValueType{},
			"`nodeName`, `nodeSelector` and `allNodes` can only be set with `perDeviceNodeSelection`")
	}
}

func validateAttributes(at check.Field, attributes map[resourcev1.QualifiedName]resourcev1.DeviceAttribute) {
	const limit = resourcev1.ResourceSliceMaxAttributeValuesPerDevice
	values := 0
	for name, a := range attributes {
		at := at.Child("attributes").Key(string(name))
		validateAttributeName(at, string(name))
		check.IfSet(at.Child("string"), a.StringValue, validateString)
		check.IfSet(at.Child("version"), a.VersionValue, validateVersion)
		for at, value := range check.Each(at.Child("strings"), a.StringValues) {
			validateString(at, &value)
		}
		for at, value := range check.Each(at.Child("versions"), a.VersionValues) {
			validateVersion(at, &value)
		}
		requireOne(at, "exactly one value must be specified", check.Count(
			a.IntValue != nil, a.BoolValue != nil, a.StringValue != nil, a.VersionValue != nil,
			len(a.IntValues) > 0, len(a.BoolValues) > 0, len(a.StringValues) > 0, len(a.VersionValues) > 0))
		values += max(listLength(a), 1)
	}
	at.Must(values <= limit || values == len(attributes), values,
		fmt.Sprintf("the total number of attribute values must not exceed %d", limit))
}

func validateString(at check.Field, value *string) {
	at.MaxBytes(len(*value), resourcev1.DeviceAttributeMaxValueLength)
}

func validateVersion(at check.Field, value *string) {
	_, err := semver.Parse(*value)
	at.Must(err == nil, *value, "must be a string compatible with semver.org spec 2.0.0")
	validateString(at, value)
}
