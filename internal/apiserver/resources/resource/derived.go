package resource

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// validateDerivedAttributes checks the attributes that a claim's requests compute, which exist only for its constraints.
func validateDerivedAttributes(at check.Field, devices resourcev1.DeviceClaim) {
	var cost uint64
	validate := func(at check.Field, attributes []resourcev1.DeviceDerivedAttribute) {
		names := check.Unique[resourcev1.FullyQualifiedName]{}
		for at, a := range atMost(at.Child("derivedAttributes"), attributes, resourcev1.DeviceDerivedAttributesMaxSize) {
			validateFullName(at.Child("name"), string(a.Name))
			names.Add(at.Child("name"), a.Name)
			at.Child("name").Must(slices.ContainsFunc(devices.Constraints, func(c resourcev1.DeviceConstraint) bool {
				return ptr.Deref(c.MatchAttribute, "") == a.Name || ptr.Deref(c.DistinctAttribute, "") == a.Name
			}), a.Name, "must be used by a constraint")
			if at.Child("expression").Need(a.Expression) && cost <= resourcev1.DeviceClaimDerivedAttributeCELMaxCost {
				cost += validateExpression(at.Child("expression"), a.Expression, true)
			}
		}
	}
	for i, r := range devices.Requests[:min(len(devices.Requests), resourcev1.DeviceRequestsMaxSize)] {
		at := at.Child("requests").Index(i)
		if r.Exactly != nil {
			validate(at.Child("exactly"), r.Exactly.DerivedAttributes)
		}
		for at, option := range check.Each(at.Child("firstAvailable"), r.FirstAvailable) {
			validate(at, option.DerivedAttributes)
		}
	}
	at.Child("requests").ForbidIf(cost > resourcev1.DeviceClaimDerivedAttributeCELMaxCost,
		"the derived attributes together are too complex, and exceed the cost limit")
}
