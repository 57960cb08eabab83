package core

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// defaultPodIPs keeps podIP first in podIPs. If they disagree podIP wins, since old clients know only that.
func defaultPodIPs(status *corev1.PodStatus) {
	switch {
	case status.PodIP == "" && len(status.PodIPs) > 0:
		status.PodIP = status.PodIPs[0].IP
	case status.PodIP != "" && (len(status.PodIPs) == 0 || status.PodIPs[0].IP != status.PodIP):
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
}

// preparePodStatus restores what a client that holds a stale or partial Pod would wipe out.
func preparePodStatus(pod, old *corev1.Pod) {
	pod.OwnerReferences, pod.DeletionTimestamp = old.OwnerReferences, old.DeletionTimestamp
	pod.Status.ObservedGeneration = cmp.Or(pod.Status.ObservedGeneration, old.Status.ObservedGeneration)
}

// keepQOSClass does the same for the class, in the versions in which that cannot change.
func keepQOSClass(pod, old *corev1.Pod, set features.Set) {
	if set.Enabled(features.ImmutableQOSClass) {
		pod.Status.QOSClass = cmp.Or(pod.Status.QOSClass, old.Status.QOSClass)
	}
}

// dropFromPodStatus leaves a container's stopSignal, as upstream does.
func dropFromPodStatus(at check.Field, status *corev1.PodStatus) {
	if !at.Enabled(features.StatusWriteDrop) {
		return
	}
	check.Drop(at.Child("observedGeneration"), features.PodObservedGenerationTracking, &status.ObservedGeneration)
	for i := range status.Conditions {
		check.Drop(at.Child("conditions").Index(i).Child("observedGeneration"),
			features.PodObservedGenerationTracking, &status.Conditions[i].ObservedGeneration)
	}
	check.Drop(at.Child("resources"), features.InPlacePodLevelResourcesVerticalScaling, &status.Resources)
	check.Drop(at.Child("allocatedResources"), features.InPlacePodLevelResourcesVerticalScaling, &status.AllocatedResources)
	check.Drop(at.Child("resourceClaimStatuses"), features.DynamicResourceAllocation, &status.ResourceClaimStatuses)
	check.Drop(at.Child("extendedResourceClaimStatus"), features.DRAExtendedResource, &status.ExtendedResourceClaimStatus)
	check.Drop(at.Child("nodeAllocatableResourceClaimStatuses"),
		features.DRANodeAllocatableResources, &status.NodeAllocatableResourceClaimStatuses)
	check.Drop(at.Child("volumeHealth"), features.CSIVolumeHealth, &status.VolumeHealth)
	dropFromContainerStatuses(at.Child("initContainerStatuses"), status.InitContainerStatuses)
	dropFromContainerStatuses(at.Child("containerStatuses"), status.ContainerStatuses)
	dropFromContainerStatuses(at.Child("ephemeralContainerStatuses"), status.EphemeralContainerStatuses)
}

func validatePodStatus(at check.Field, pod, old *corev1.Pod) {
	validateFixedAnnotations(at, pod, old)
	check.Ratcheted(at, validatePodAddresses, pod, old)
	at, status := at.Child("status"), &pod.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	if at.Enabled(features.ImmutableQOSClass) {
		check.Immutable(at.Child("qosClass"), status.QOSClass, old.Status.QOSClass)
	}
	at.Child("nominatedNodeName").IsIfSet(status.NominatedNodeName, check.DNSSubdomain)
	for at, condition := range check.Each(at.Child("conditions"), status.Conditions) {
		at.Child("Type").Is(string(condition.Type), check.QualifiedName) // upstream reports this field path
		check.Min(at.Child("observedGeneration"), condition.ObservedGeneration, 0)
	}
	at.Child("nominatedNodeName").ForbidIf(at.Enabled(features.ClearingNominatedNodeNameAfterBinding) &&
		old.Spec.NodeName != "" && status.NominatedNodeName != "" && status.NominatedNodeName != old.Status.NominatedNodeName,
		"may not be set for a Pod that is bound")
	validateContainerStatuses(at, pod, old)
	validateClaimStatuses(at, pod)
	validatePodVolumeHealth(at.Child("volumeHealth"), pod)
}

func validatePodAddresses(at check.Field, pod *corev1.Pod) {
	at, status := at.Child("status"), &pod.Status
	var podIPs, hostIPs []string
	for at, address := range check.Each(at.Child("podIPs"), status.PodIPs) {
		at.IP(address.IP)
		podIPs = append(podIPs, address.IP)
	}
	validateAddressList(at.Child("podIPs"), podIPs, netutils.IPFamilyOfString)
	for at, address := range check.Each(at.Child("hostIPs"), status.HostIPs) {
		at.IP(address.IP)
		hostIPs = append(hostIPs, address.IP)
	}
	validateAddressList(at.Child("hostIPs"), hostIPs, netutils.IPFamilyOfString)
	if len(hostIPs) > 0 {
		at.Child("hostIPs").Index(0).Child("ip").Must(hostIPs[0] == status.HostIP, hostIPs[0], "must be equal to `hostIP`")
	}
}

func validateAddressList(at check.Field, addresses []string, family func(string) netutils.IPFamily) {
	validateOnePerFamily(at, addresses, family)
	if at.Enabled(features.DuplicateAddressErrors) {
		seen := check.Unique[string]{}
		for i, address := range addresses {
			seen.Add(at.Index(i), address)
		}
	}
}

func validateOnePerFamily(at check.Field, addresses []string, family func(string) netutils.IPFamily) {
	if len(addresses) > 1 {
		first, second := family(addresses[0]), family(addresses[1])
		at.Must(len(addresses) == 2 && first != second && first != netutils.IPFamilyUnknown && second != netutils.IPFamilyUnknown,
			addresses, "may have at most one for each IP family")
	}
}

func podStatusWarnings(pod *corev1.Pod, set features.Set) (warnings []string) {
	warn := func(list string, i int, address string) {
		// The first test spares almost every write the cost of a path.
		if len(validation.GetWarningsForIP(nil, address)) > 0 && set.Enabled(features.IPAddressWarnings) {
			warnings = append(warnings, validation.GetWarningsForIP(field.NewPath("status", list).Index(i).Child("ip"), address)...)
		}
	}
	for i, address := range pod.Status.PodIPs {
		warn("podIPs", i, address.IP)
	}
	for i, address := range pod.Status.HostIPs {
		warn("hostIPs", i, address.IP)
	}
	return warnings
}
