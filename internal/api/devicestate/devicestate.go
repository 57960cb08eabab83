// Package devicestate has the rules about ResourceClaims and device taints that the scheduler, the controllers and the
// nodes must agree on.
package devicestate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Consumer is the entry in status.reservedFor that lets a Pod use a claim.
func Consumer(pod *corev1.Pod) resourcev1.ResourceClaimConsumerReference {
	return resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}
}

// IsPod reports whether a consumer is a Pod. Other kinds of consumer are their own controllers' business.
func IsPod(consumer resourcev1.ResourceClaimConsumerReference) bool {
	return consumer.APIGroup == "" && consumer.Resource == "pods"
}

// IsReservedFor reports whether a Pod may use a claim.
func IsReservedFor(claim *resourcev1.ResourceClaim, pod *corev1.Pod) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor,
		func(consumer resourcev1.ResourceClaimConsumerReference) bool { return consumer.UID == pod.UID })
}

// IsFull reports whether a claim has as many consumers as the API allows.
func IsFull(claim *resourcev1.ResourceClaim) bool {
	return len(claim.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize
}

// IsProtected reports whether a claim has the finalizer that the scheduler adds before it allocates.
func IsProtected(claim *resourcev1.ResourceClaim) bool {
	return slices.Contains(claim.Finalizers, resourcev1.Finalizer)
}

// OwningPod returns the reference to the Pod that a claim was generated for, or nil.
func OwningPod(claim *resourcev1.ResourceClaim) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(claim)
	if owner == nil || owner.APIVersion != "v1" || owner.Kind != "Pod" {
		return nil
	}
	return owner
}

// Selects reports whether a rule taints a device. A rule without a selector taints none.
func Selects(rule *resourcev1.DeviceTaintRule, driver, pool, device string) bool {
	s := rule.Spec.DeviceSelector
	return s != nil &&
		ptr.Deref(s.Driver, driver) == driver && ptr.Deref(s.Pool, pool) == pool && ptr.Deref(s.Device, device) == device
}
