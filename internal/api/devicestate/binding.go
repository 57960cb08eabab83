package devicestate

import (
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Binding is how far the drivers have got with the devices of a claim that must be prepared before a Pod is bound.
// Each field describes one such condition, or is empty if there is none.
type Binding struct {
	// Awaited is a binding condition that is not true yet.
	Awaited string
	// Failed is a binding failure condition that is true.
	Failed string
}

// BindingOf is zero for a claim that is not allocated.
func BindingOf(claim *resourcev1.ResourceClaim) (b Binding) {
	if claim.Status.Allocation == nil {
		return b
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		reported := conditionsOf(claim, result)
		describe := func(condition string) string {
			return fmt.Sprintf("the condition %s of the device %s", condition, result.Device)
		}
		for _, condition := range result.BindingConditions {
			if !meta.IsStatusConditionTrue(reported, condition) {
				b.Awaited = describe(condition)
			}
		}
		for _, condition := range result.BindingFailureConditions {
			if meta.IsStatusConditionTrue(reported, condition) {
				b.Failed = describe(condition)
			}
		}
	}
	return b
}

func conditionsOf(claim *resourcev1.ResourceClaim, result resourcev1.DeviceRequestAllocationResult) []metav1.Condition {
	for _, status := range claim.Status.Devices {
		if status.Driver == result.Driver && status.Pool == result.Pool && status.Device == result.Device &&
			ptr.Deref(status.ShareID, "") == string(ptr.Deref(result.ShareID, "")) {
			return status.Conditions
		}
	}
	return nil
}
