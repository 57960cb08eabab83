package resource

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var claims = &registry.Kind[*resourcev1.ResourceClaim]{
	Resource:            "resourceclaims",
	DeleteReturnsObject: true,
	Default:             func(c *resourcev1.ResourceClaim) { defaultClaim(&c.Spec) },
	Drop: func(at check.Field, c *resourcev1.ResourceClaim) {
		dropFromClaim(at.Child("spec"), &c.Spec)
		dropFromClaimStatus(at.Child("status"), &c.Status)
	},
	Validate: check.Rules(func(at check.Field, c *resourcev1.ResourceClaim) { validateClaim(at.Child("spec"), &c.Spec) }),
	ValidateUpdate: check.UpdateRules(func(at check.Field, c, old *resourcev1.ResourceClaim) {
		check.Immutable(at.Child("spec"), c.Spec, old.Spec)
	}),
	Columns: []registry.Column[*resourcev1.ResourceClaim]{
		registry.Text("State", "Whether it is allocated and in use.", claimState),
		registry.Age[*resourcev1.ResourceClaim](),
	},
	Status: &registry.Status[*resourcev1.ResourceClaim]{
		Prepare: prepareClaimStatus, Validate: check.UpdateRules(validateClaimStatus),
		ValidateRequest: authorizeClaimStatus,
	},
	Routes: guardAdminAccess(func(c *resourcev1.ResourceClaim) *resourcev1.ResourceClaimSpec { return &c.Spec }),
}

var claimTemplates = &registry.Kind[*resourcev1.ResourceClaimTemplate]{
	Resource:            "resourceclaimtemplates",
	DeleteReturnsObject: true,
	Default:             func(t *resourcev1.ResourceClaimTemplate) { defaultClaim(&t.Spec.Spec) },
	Drop: func(at check.Field, t *resourcev1.ResourceClaimTemplate) {
		dropFromClaim(at.Child("spec", "spec"), &t.Spec.Spec)
	},
	Validate: check.Rules(func(at check.Field, t *resourcev1.ResourceClaimTemplate) {
		at.Child("spec", "metadata", "labels").Labels(t.Spec.Labels)
		at.Child("spec", "metadata", "annotations").Annotations(t.Spec.Annotations)
		validateClaim(at.Child("spec", "spec"), &t.Spec.Spec)
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, t, old *resourcev1.ResourceClaimTemplate) {
		check.Immutable(at.Child("spec"), t.Spec, old.Spec)
	}),
	Routes: guardAdminAccess(func(t *resourcev1.ResourceClaimTemplate) *resourcev1.ResourceClaimSpec { return &t.Spec.Spec }),
}

func defaultClaim(spec *resourcev1.ResourceClaimSpec) {
	for _, r := range spec.Devices.Requests {
		if r.Exactly != nil {
			defaultDemand(&r.Exactly.AllocationMode, &r.Exactly.Count, r.Exactly.Tolerations)
		}
		for i := range r.FirstAvailable {
			option := &r.FirstAvailable[i]
			defaultDemand(&option.AllocationMode, &option.Count, option.Tolerations)
		}
	}
}

func defaultDemand(mode *resourcev1.DeviceAllocationMode, count *int64, tolerations []resourcev1.DeviceToleration) {
	for i := range tolerations {
		tolerations[i].Operator = cmp.Or(tolerations[i].Operator, resourcev1.DeviceTolerationOpEqual)
	}
	*mode = cmp.Or(*mode, resourcev1.DeviceAllocationModeExactCount)
	if *mode == resourcev1.DeviceAllocationModeExactCount {
		*count = cmp.Or(*count, 1)
	}
}

// dropFromClaim keeps distinctAttribute whatever its gate says, as upstream does. The scheduler honours it.
func dropFromClaim(at check.Field, spec *resourcev1.ResourceClaimSpec) {
	for i := range spec.Devices.Requests {
		at, r := at.Child("devices", "requests").Index(i), &spec.Devices.Requests[i]
		check.Drop(at.Child("firstAvailable"), features.DRAPrioritizedList, &r.FirstAvailable)
		if exactly := r.Exactly; exactly != nil {
			check.Drop(at.Child("exactly", "adminAccess"), features.DRAAdminAccess, &exactly.AdminAccess)
			check.Drop(at.Child("exactly", "capacity"), features.DRAConsumableCapacity, &exactly.Capacity)
			check.Drop(at.Child("exactly", "derivedAttributes"), features.DRADerivedAttributes, &exactly.DerivedAttributes)
		}
		for i := range r.FirstAvailable {
			at, option := at.Child("firstAvailable").Index(i), &r.FirstAvailable[i]
			check.Drop(at.Child("capacity"), features.DRAConsumableCapacity, &option.Capacity)
			check.Drop(at.Child("derivedAttributes"), features.DRADerivedAttributes, &option.DerivedAttributes)
		}
	}
}

func validateClaim(at check.Field, spec *resourcev1.ResourceClaimSpec) {
	at, names, known := at.Child("devices"), check.Unique[string]{}, requestNamesOf(spec)
	for at, r := range atMost(at.Child("requests"), spec.Devices.Requests, resourcev1.DeviceRequestsMaxSize) {
		validateRequest(at, r)
		names.Add(at.Child("name"), r.Name)
	}
	for at, constraint := range atMost(at.Child("constraints"), spec.Devices.Constraints, resourcev1.DeviceConstraintsMaxSize) {
		known.validateAll(at.Child("requests"), constraint.Requests)
		switch match, distinct := constraint.MatchAttribute, constraint.DistinctAttribute; {
		case match != nil && distinct != nil:
			at.Invalid(field.OmitValueType{}, "exactly one of `matchAttribute` or `distinctAttribute` is required, but both are set")
		case match != nil:
			validateFullName(at.Child("matchAttribute"), string(*match))
		case distinct != nil:
			validateFullName(at.Child("distinctAttribute"), string(*distinct))
		case at.Enabled(features.DRAConsumableCapacity):
			at.Required("exactly one of `matchAttribute` or `distinctAttribute` is required")
		default:
			at.Child("matchAttribute").Required("")
		}
	}
	validateDerivedAttributes(at, spec.Devices)
	for at, config := range atMost(at.Child("config"), spec.Devices.Config, resourcev1.DeviceConfigMaxSize) {
		known.validateAll(at.Child("requests"), config.Requests)
		validateConfiguration(at, config.DeviceConfiguration)
	}
}

func validateRequest(at check.Field, r resourcev1.DeviceRequest) {
	at.Child("name").Is(r.Name, check.DNSLabel)
	switch {
	case r.Exactly == nil && len(r.FirstAvailable) == 0:
		at.Required("exactly one of `exactly` or `firstAvailable` is required")
	case r.Exactly != nil && len(r.FirstAvailable) > 0:
		at.Invalid(nil, "exactly one of `exactly` or `firstAvailable` is required, but both are set")
	case r.Exactly != nil:
		validateDemand(at.Child("exactly"), r.Exactly.DeviceClassName,
			r.Exactly.Selectors, r.Exactly.AllocationMode, r.Exactly.Count)
		validateTolerations(at.Child("exactly", "tolerations"), r.Exactly.Tolerations)
		check.IfSet(at.Child("exactly", "capacity"), r.Exactly.Capacity, validateCapacityRequests)
	default:
		names := check.Unique[string]{}
		for at, option := range atMost(at.Child("firstAvailable"),
			r.FirstAvailable, resourcev1.FirstAvailableDeviceRequestMaxSize) {
			at.Child("name").Is(option.Name, check.DNSLabel)
			names.Add(at.Child("name"), option.Name)
			validateDemand(at, option.DeviceClassName, option.Selectors, option.AllocationMode, option.Count)
			validateTolerations(at.Child("tolerations"), option.Tolerations)
			check.IfSet(at.Child("capacity"), option.Capacity, validateCapacityRequests)
		}
	}
}

func validateDemand(
	at check.Field, class string, selectors []resourcev1.DeviceSelector, mode resourcev1.DeviceAllocationMode, count int64,
) {
	at.Child("deviceClassName").Need(class, check.DNSSubdomain)
	validateSelectors(at.Child("selectors"), selectors)
	switch mode {
	case resourcev1.DeviceAllocationModeAll:
		at.Child("count").Must(count == 0, count, "must not be specified when allocationMode is 'All'")
	case resourcev1.DeviceAllocationModeExactCount:
		check.Min(at.Child("count"), count, 1)
	default:
		check.OneOf(at.Child("allocationMode"), mode, resourcev1.DeviceAllocationModeAll,
			resourcev1.DeviceAllocationModeExactCount)
	}
}

func validateTolerations(at check.Field, tolerations []resourcev1.DeviceToleration) {
	for at, t := range atMost(at, tolerations, resourcev1.DeviceTolerationsMaxLength) {
		at.Child("key").IsIfSet(t.Key, check.QualifiedName)
		check.OneOf(at.Child("operator"), t.Operator, resourcev1.DeviceTolerationOpEqual, resourcev1.DeviceTolerationOpExists)
		at.Child("value").Is(t.Value, check.LabelValue)
		at.Child("value").Must(t.Operator != resourcev1.DeviceTolerationOpExists || t.Value == "",
			t.Value, "must be empty for operator `Exists`")
		if t.Effect != "" {
			check.OneOf(at.Child("effect"), t.Effect, taintEffects(at)...)
		}
	}
}

// requestNames are the "request" and "request/subrequest" that the rest of a ResourceClaim may refer to.
type requestNames map[string]bool

func requestNamesOf(spec *resourcev1.ResourceClaimSpec) requestNames {
	known := requestNames{}
	for _, r := range spec.Devices.Requests {
		known[r.Name] = true
		for _, option := range r.FirstAvailable {
			known[r.Name+"/"+option.Name] = true
		}
	}
	return known
}

func (known requestNames) validate(at check.Field, name string) {
	for _, part := range strings.SplitN(name, "/", 2) {
		at.Is(part, check.DNSLabel)
	}
	at.Must(known[name], name, "must be the name of a request in the claim, or of a request and a subrequest separated by '/'")
}

func (known requestNames) validateAll(at check.Field, names []string) {
	seen := check.Unique[string]{}
	for at, name := range atMost(at, names, resourcev1.DeviceRequestsMaxSize) {
		known.validate(at, name)
		seen.Add(at, name)
	}
}

// guardAdminAccess keeps access to devices that others use to the namespaces that are labelled for it.
// A spec is immutable, so only a create can ask for it.
func guardAdminAccess[T registry.Object](
	specOf func(T) *resourcev1.ResourceClaimSpec,
) func(*registry.Storage[T]) registry.Routes {
	return func(s *registry.Storage[T]) registry.Routes {
		s.ValidateRequests(func(_ context.Context, obj, _ T) field.ErrorList {
			i := slices.IndexFunc(specOf(obj).Devices.Requests, wantsAdminAccess)
			if i < 0 || obj.GetResourceVersion() != "" {
				return nil
			}
			if namespace, found := registry.Get[*corev1.Namespace](s.Env.Cache, "", obj.GetNamespace()); found &&
				namespace.Labels[resourcev1.DRAAdminNamespaceLabelKey] == "true" {
				return nil
			}
			return field.ErrorList{field.Forbidden(field.NewPath("spec", "devices", "requests").Index(i).Child("adminAccess"),
				"admin access to devices requires the `"+resourcev1.DRAAdminNamespaceLabelKey+
					": true` label on the containing namespace")}
		})
		return nil
	}
}

func wantsAdminAccess(r resourcev1.DeviceRequest) bool {
	return r.Exactly != nil && ptr.Deref(r.Exactly.AdminAccess, false)
}

func claimState(c *resourcev1.ResourceClaim) string {
	var states []string
	if c.DeletionTimestamp != nil {
		states = append(states, "deleted")
	}
	if c.Status.Allocation != nil {
		states = append(states, "allocated")
		if len(c.Status.ReservedFor) > 0 {
			states = append(states, "reserved")
		}
	}
	return cmp.Or(strings.Join(states, ","), "pending")
}
