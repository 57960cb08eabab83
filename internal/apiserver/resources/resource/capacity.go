package resource

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// This file has the rules of consumable capacity, by which several claims share one device.

const (
	maxValidValues = 10
	aboveCapacity  = "must not be more than the capacity"
)

func validateRequestPolicy(at check.Field, policy *resourcev1.CapacityRequestPolicy, capacity apiresource.Quantity) {
	switch hasValues, hasRange := len(policy.ValidValues) > 0, policy.ValidRange != nil; {
	case hasValues && hasRange:
		at.Forbidden("only one of `validValues` and `validRange` may be set")
	case (hasValues || hasRange) && policy.Default == nil:
		at.Child("default").Required("required with `validValues` or `validRange`")
	case hasValues:
		validateValidValues(at.Child("validValues"), policy, capacity)
	case hasRange:
		validateValidRange(at.Child("validRange"), policy, capacity)
	}
}

func validateValidValues(at check.Field, policy *resourcev1.CapacityRequestPolicy, capacity apiresource.Quantity) {
	values := policy.ValidValues
	at.MaxItems(len(values), maxValidValues)
	for i, value := range values {
		at.Index(i).Must(value.Cmp(capacity) <= 0, value.String(), aboveCapacity)
		switch {
		case i == 0:
		case value.Cmp(values[i-1]) == 0:
			at.Index(i).Duplicate(value.String())
		case value.Cmp(values[i-1]) < 0:
			at.Index(i).Invalid(value.String(), "must be in ascending order")
		}
	}
	at.Must(slices.ContainsFunc(values, policy.Default.Equal), policy.Default.String(), "must include the default")
}

func validateValidRange(at check.Field, policy *resourcev1.CapacityRequestPolicy, capacity apiresource.Quantity) {
	r, fallback := policy.ValidRange, *policy.Default
	if !at.Child("min").Require(r.Min != nil) {
		return
	}
	at.Child("min").NotNegative(*r.Min)
	at.Child("min").Must(r.Min.Cmp(capacity) <= 0, r.Min.String(), aboveCapacity)
	at.Child("min").Must(r.Min.Cmp(fallback) <= 0, fallback.String(), "must not be more than the default")
	if r.Max != nil {
		at.Child("max").Must(r.Min.Cmp(*r.Max) <= 0, r.Max.String(), "must not be less than `min`")
		at.Child("max").Must(r.Max.Cmp(capacity) <= 0, r.Max.String(), aboveCapacity)
		at.Child("max").Must(fallback.Cmp(*r.Max) <= 0, fallback.String(), "must not be less than the default")
	}
	if r.Step == nil || !at.Child("step").Positive(*r.Step) {
		return
	}
	at, second := at.Child("step"), r.Min.DeepCopy()
	second.Add(*r.Step)
	at.Must(second.Cmp(capacity) <= 0, r.Step.String(), "added to `min`, "+aboveCapacity)
	scale := apiresource.Scale(0)
	if at.Enabled(features.DRAFractionalCapacityRange) && slices.ContainsFunc([]*apiresource.Quantity{r.Min, r.Max, r.Step}, isFractional) {
		scale = apiresource.Milli
	}
	step := r.Step.ScaledValue(scale) // it is 0 for a step that overflows
	for _, value := range []*apiresource.Quantity{policy.Default, r.Max} {
		if value != nil {
			at.Must(step != 0 && (value.ScaledValue(scale)-r.Min.ScaledValue(scale))%step == 0, value.String(),
				"must be a whole number of steps above `min`")
		}
	}
}

func isFractional(q *apiresource.Quantity) bool { return q != nil && q.CmpInt64(q.Value()) != 0 }

func validateCapacityRequests(at check.Field, capacity *resourcev1.CapacityRequirements) {
	for name, amount := range capacity.Requests {
		validateAttributeName(at.Child("requests").Key(string(name)), string(name))
		at.Child("requests").Key(string(name)).NotNegative(amount)
	}
}

// validateNodeAllocatable checks how much of a node's own resources a device uses up.
func validateNodeAllocatable(at check.Field, d resourcev1.Device) {
	for name, use := range d.NodeAllocatableResources {
		at := at.Key(string(name))
		at.Must(name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage ||
			strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix), name, "must be a native resource of a node")
		at.Require(use.Mapping != nil || use.Overhead != nil)
		notNegative := func(at check.Field, amount *apiresource.Quantity) { at.NotNegative(*amount) }
		if overhead := use.Overhead; overhead != nil {
			check.IfSet(at.Child("overhead", "perPod"), overhead.PerPod, notNegative)
			check.IfSet(at.Child("overhead", "perContainer"), overhead.PerContainer, notNegative)
		}
		m := use.Mapping
		if m == nil {
			continue
		}
		at = at.Child("mapping")
		at.Must(check.Count(m.CapacityKey != nil, m.DeviceMultiplier != nil) == 1, "",
			"exactly one of `capacityKey` or `deviceMultiplier` is required")
		check.IfSet(at.Child("deviceMultiplier"), m.DeviceMultiplier, notNegative)
		check.IfSet(at.Child("capacityMultiplier"), m.CapacityMultiplier, notNegative)
		if m.CapacityKey == nil {
			at.Child("capacityMultiplier").ForbidIf(m.CapacityMultiplier != nil, "may only be set with `capacityKey`")
			continue
		}
		at.Child("capacityMultiplier").Require(m.CapacityMultiplier != nil)
		if _, known := d.Capacity[*m.CapacityKey]; !known {
			at.Child("capacityKey").NotFound(*m.CapacityKey)
		}
	}
}
