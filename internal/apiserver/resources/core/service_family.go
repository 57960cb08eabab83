package core

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// keepAllocated fills in what an update leaves out and the server once chose, so that the manifest
// that created a Service can be sent again.
func keepAllocated(spec, was *corev1.ServiceSpec) {
	if !isExternalName(spec) && !isExternalName(was) {
		spec.ClusterIP = cmp.Or(spec.ClusterIP, was.ClusterIP)
		spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, was.IPFamilyPolicy)
		if len(spec.ClusterIPs) == 0 {
			spec.ClusterIPs = was.ClusterIPs
		}
	}
	if needsHealthCheck(spec) && needsHealthCheck(was) {
		spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, was.HealthCheckNodePort)
	}
	if !getsNodePorts(spec) || !getsNodePorts(was) {
		return
	}
	requested, byName := nodePortsOf(spec), map[string]int32{}
	for _, port := range was.Ports {
		if !requested.Has(port.NodePort) {
			byName[port.Name] = port.NodePort
		}
	}
	for i, port := range spec.Ports {
		spec.Ports[i].NodePort = cmp.Or(port.NodePort, byName[port.Name])
	}
}

// followClusterIP sets clusterIPs for a client that knows only clusterIP.
func followClusterIP(spec, was *corev1.ServiceSpec) {
	switch untouched := slices.Equal(spec.ClusterIPs, was.ClusterIPs); {
	case spec.ClusterIP == was.ClusterIP:
		if len(spec.ClusterIPs) == 0 {
			spec.ClusterIPs = was.ClusterIPs
		}
	case untouched && spec.ClusterIP == "":
		spec.ClusterIPs = nil
	case untouched:
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
}

// completeIPFamilies checks and completes ipFamilies and ipFamilyPolicy for a cluster that has only IPv4.
func completeIPFamilies(at check.Field, spec, was *corev1.ServiceSpec) {
	// Without an address or a selector nothing depends on the cluster, so any family will do.
	unbound := spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
	if unbound {
		spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicyRequireDualStack))
	}
	spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicySingleStack))
	if !at.Passes(func() { validateClusterIPs(at, spec) }) || !at.Passes(func() { fitFamiliesToPolicy(at, spec, was) }) {
		return
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	if !unbound {
		at.Child("ipFamilyPolicy").Must(*spec.IPFamilyPolicy != corev1.IPFamilyPolicyRequireDualStack,
			spec.IPFamilyPolicy, "this cluster is not configured for dual-stack services")
		for at, family := range check.Each(at.Child("ipFamilies"), spec.IPFamilies) {
			at.Must(family == corev1.IPv4Protocol, family, "not configured on this cluster")
		}
	} else if len(spec.IPFamilies) == 1 && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		other := corev1.IPv6Protocol
		if spec.IPFamilies[0] == other {
			other = corev1.IPv4Protocol
		}
		spec.IPFamilies = append(spec.IPFamilies, other)
	}
}

// fitFamiliesToPolicy makes the number of families fit the policy and the addresses.
func fitFamiliesToPolicy(at check.Field, spec, was *corev1.ServiceSpec) {
	policy := at.Child("ipFamilyPolicy")
	if *spec.IPFamilyPolicy == corev1.IPFamilyPolicySingleStack {
		if len(spec.IPFamilies) > 1 && slices.Equal(spec.IPFamilies, was.IPFamilies) {
			spec.IPFamilies = spec.IPFamilies[:1]
		}
		policy.Must(len(spec.ClusterIPs) < 2 && len(spec.IPFamilies) < 2, spec.IPFamilyPolicy,
			"must be 'RequireDualStack' or 'PreferDualStack' when multiple cluster IPs or IP families are specified")
	} else {
		policy.Must(len(spec.IPFamilies) == 0 || len(spec.IPFamilies) >= len(was.IPFamilies), spec.IPFamilyPolicy,
			"must be 'SingleStack' to release the secondary IP family")
	}
	for i, ip := range spec.ClusterIPs {
		if ip != corev1.ClusterIPNone && i >= len(spec.IPFamilies) {
			at.Child("clusterIPs").Index(i).Must(familyOf(ip) == corev1.IPv4Protocol,
				spec.ClusterIPs, "may not use IPv6 on a cluster which is not configured for it")
			spec.IPFamilies = append(spec.IPFamilies, familyOf(ip))
		}
	}
}

func familyOf(ip string) corev1.IPFamily {
	if netutils.IsIPv6String(ip) {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

func validateClusterIPs(at check.Field, spec *corev1.ServiceSpec) {
	check.OneOfIfSet(at.Child("ipFamilyPolicy"), spec.IPFamilyPolicy, corev1.IPFamilyPolicyPreferDualStack,
		corev1.IPFamilyPolicyRequireDualStack, corev1.IPFamilyPolicySingleStack)
	families := check.Unique[corev1.IPFamily]{}
	for at, family := range check.Each(at.Child("ipFamilies"), spec.IPFamilies) {
		check.OneOf(at, family, corev1.IPv4Protocol, corev1.IPv6Protocol)
		families.Add(at, family)
	}
	at, ips := at.Child("clusterIPs"), spec.ClusterIPs
	switch {
	case len(ips) == 0:
		at.Require(spec.ClusterIP == "")
	case spec.ClusterIP == "":
		at.Invalid(ips, "must be empty when `clusterIP` is not specified")
	default:
		at.Must(ips[0] == spec.ClusterIP, ips, "first value must match `clusterIP`")
	}
	wellFormed := at.Passes(func() {
		for i, ip := range ips {
			if i == 0 && ip == corev1.ClusterIPNone {
				at.Must(len(ips) == 1, ips, "'None' must be the first and only value")
			} else {
				at.Index(i).IP(ip)
			}
		}
	})
	if !wellFormed || isHeadless(spec) {
		return
	}
	validateOnePerFamily(at, ips, netutils.IPFamilyOfString)
	for i := range min(len(ips), len(spec.IPFamilies)) {
		if family := spec.IPFamilies[i]; family == corev1.IPv4Protocol || family == corev1.IPv6Protocol {
			at.Index(i).Must(familyOf(ips[i]) == family, ips[i],
				fmt.Sprintf("expected an %s value as indicated by `ipFamilies[%d]`", family, i))
		}
	}
}
