package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

// validateClaimStatuses checks what a Pod's status says of its ResourceClaims.
func validateClaimStatuses(at check.Field, pod *corev1.Pod) {
	declared, seen := sets.New[string](), check.Unique[string]{}
	for _, claim := range pod.Spec.ResourceClaims {
		declared.Insert(claim.Name)
	}
	for at, claim := range check.Each(at.Child("resourceClaimStatuses"), pod.Status.ResourceClaimStatuses) {
		at.Child("name").Must(declared.Has(claim.Name), claim.Name, "must be in spec.resourceClaims")
		seen.Add(at.Child("name"), claim.Name)
		if name := claim.ResourceClaimName; name != nil {
			at.Child("name").Is(*name, check.DNSSubdomain) // upstream reports this field path
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		validateExtendedClaim(at.Child("extendedResourceClaimStatus"), extended, &pod.Spec)
	}
	for at, claim := range check.Each(
		at.Child("nodeAllocatableResourceClaimStatuses"), pod.Status.NodeAllocatableResourceClaimStatuses) {
		validateAllocatableClaim(at, &claim)
	}
}

func validateExtendedClaim(at check.Field, status *corev1.PodExtendedResourceClaimStatus, spec *corev1.PodSpec) {
	requests := map[string]corev1.ResourceList{}
	for c := range podspec.Containers(spec) {
		requests[c.Name] = c.Resources.Requests
	}
	at.Child("resourceClaimName").Is(status.ResourceClaimName, check.DNSSubdomain)
	at.Child("requestMappings").Require(len(status.RequestMappings) > 0)
	seen := check.Unique[corev1.ContainerExtendedResourceRequest]{}
	for item, mapping := range check.Each(at.Child("requestMappings"), status.RequestMappings) {
		asked, known := requests[mapping.ContainerName]
		if item.Child("containerName").Must(known, mapping.ContainerName, "must be one of the Pod's containers") {
			_, requested := asked[corev1.ResourceName(mapping.ResourceName)]
			item.Child("resourceName").Must(requested, mapping.ResourceName, "must be one of that container's requests")
		}
		at.Child("requestName").Is(mapping.RequestName, check.DNSLabel) // upstream reports this field path
		seen.Add(item, mapping)
	}
}

func validateAllocatableClaim(at check.Field, claim *corev1.NodeAllocatableResourceClaimStatus) {
	at.Child("resourceClaimName").Need(claim.ResourceClaimName, check.DNSSubdomain)
	containers := check.Unique[string]{}
	for at, name := range check.Each(at.Child("containers"), claim.Containers) {
		containers.Add(at, name)
	}
	amount := func(at check.Field, q *resource.Quantity) { at.NotNegative(*q) }
	mapped, added := check.Unique[corev1.ResourceName]{}, check.Unique[corev1.ResourceName]{}
	for at, mapping := range check.Each(at.Child("mapping"), claim.Mapping) {
		at.Child("name").Need(string(mapping.Name))
		mapped.Add(at, mapping.Name)
		at.Child("quantity").Require(mapping.Quantity != nil)
		check.IfSet(at.Child("quantity"), mapping.Quantity, amount)
	}
	for at, overhead := range check.Each(at.Child("overhead"), claim.Overhead) {
		at.Child("name").Need(string(overhead.Name))
		added.Add(at, overhead.Name)
		at.Must(overhead.PerPod != nil || overhead.PerContainer != nil, overhead.Name, "needs perPod or perContainer")
		check.IfSet(at.Child("perPod"), overhead.PerPod, amount)
		check.IfSet(at.Child("perContainer"), overhead.PerContainer, amount)
	}
}
