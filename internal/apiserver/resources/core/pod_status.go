package core

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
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
	pod.Status.QOSClass = cmp.Or(pod.Status.QOSClass, old.Status.QOSClass)
	pod.Status.ObservedGeneration = cmp.Or(pod.Status.ObservedGeneration, old.Status.ObservedGeneration)
}

func validatePodStatus(at check.Field, pod, old *corev1.Pod) {
	validateFixedAnnotations(at, pod, old)
	at, status := at.Child("status"), &pod.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	check.Immutable(at.Child("qosClass"), status.QOSClass, old.Status.QOSClass)
	at.Child("nominatedNodeName").IsIfSet(status.NominatedNodeName, check.DNSSubdomain)
	for at, condition := range check.Each(at.Child("conditions"), status.Conditions) {
		at.Child("type").Is(string(condition.Type), check.QualifiedName)
		check.Min(at.Child("observedGeneration"), condition.ObservedGeneration, 0)
	}
	validatePodAddresses(at, status)

	var sidecars []string
	for _, c := range pod.Spec.InitContainers {
		if podspec.IsSidecar(&c) {
			sidecars = append(sidecars, c.Name)
		}
	}
	policy := pod.Spec.RestartPolicy
	validateRestarts(at.Child("containerStatuses"), status.ContainerStatuses, old.Status.ContainerStatuses, policy, nil)
	validateRestarts(at.Child("initContainerStatuses"), status.InitContainerStatuses,
		old.Status.InitContainerStatuses, policy, sidecars)
	validateRestarts(at.Child("ephemeralContainerStatuses"), status.EphemeralContainerStatuses,
		old.Status.EphemeralContainerStatuses, corev1.RestartPolicyNever, nil)

	claims := check.Unique[string]{}
	for at, claim := range check.Each(at.Child("resourceClaimStatuses"), status.ResourceClaimStatuses) {
		declared := slices.ContainsFunc(pod.Spec.ResourceClaims,
			func(c corev1.PodResourceClaim) bool { return c.Name == claim.Name })
		at.Child("name").Must(declared, claim.Name, "must be in spec.resourceClaims")
		claims.Add(at.Child("name"), claim.Name)
	}
}

func validatePodAddresses(at check.Field, status *corev1.PodStatus) {
	var podIPs, hostIPs []string
	for at, address := range check.Each(at.Child("podIPs"), status.PodIPs) {
		at.IP(address.IP)
		podIPs = append(podIPs, address.IP)
	}
	validateOnePerFamily(at.Child("podIPs"), podIPs, netutils.IPFamilyOfString)
	for at, address := range check.Each(at.Child("hostIPs"), status.HostIPs) {
		at.IP(address.IP)
		hostIPs = append(hostIPs, address.IP)
	}
	validateOnePerFamily(at.Child("hostIPs"), hostIPs, netutils.IPFamilyOfString)
	if len(hostIPs) > 0 {
		at.Child("hostIPs").Index(0).Child("ip").Must(hostIPs[0] == status.HostIP, hostIPs[0], "must be equal to `hostIP`")
	}
}

func validateOnePerFamily(at check.Field, addresses []string, family func(string) netutils.IPFamily) {
	if len(addresses) > 1 {
		first, second := family(addresses[0]), family(addresses[1])
		at.Must(len(addresses) == 2 && first != second && first != netutils.IPFamilyUnknown && second != netutils.IPFamilyUnknown,
			addresses, "may have at most one for each IP family")
	}
}

// validateRestarts keeps a container ended if the policy does not restart it.
func validateRestarts(at check.Field, statuses, old []corev1.ContainerStatus, policy corev1.RestartPolicy, sidecars []string) {
	for _, before := range old {
		ended := before.State.Terminated
		if ended == nil || policy == corev1.RestartPolicyAlways ||
			policy == corev1.RestartPolicyOnFailure && ended.ExitCode != 0 || slices.Contains(sidecars, before.Name) {
			continue
		}
		for at, now := range check.Each(at, statuses) {
			at.Child("state").ForbidIf(now.Name == before.Name && now.State.Terminated == nil,
				"may not be transitioned to non-terminated state")
		}
	}
}
