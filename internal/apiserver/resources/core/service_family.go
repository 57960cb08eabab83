package core

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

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

// isUnbound reports whether a Service has neither an address nor a selector. Nothing of it then depends on the cluster,
// so any family will do.
func isUnbound(spec *corev1.ServiceSpec) bool {
	return spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
}

// completeIPFamilies checks and completes ipFamilies and ipFamilyPolicy, for a cluster with the given families.
func completeIPFamilies(at check.Field, spec, was *corev1.ServiceSpec, available []corev1.IPFamily) {
	if keepsItsPreference(spec, was) {
		return
	}
	if isUnbound(spec) {
		spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicyRequireDualStack))
		available = withFamilies(available, corev1.IPv4Protocol, corev1.IPv6Protocol)
	} else if !isUnbound(was) { // it keeps a family that the cluster has lost
		available = withFamilies(available, was.IPFamilies...)
	}
	spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicySingleStack))
	if !at.Passes(func() { validateClusterIPs(at, spec, was) }) ||
		!at.Passes(func() { fitToPolicy(at.Child("ipFamilyPolicy"), spec, was); inferFamilies(at, spec, available) }) {
		return
	}
	at.Child("ipFamilyPolicy").Must(*spec.IPFamilyPolicy != corev1.IPFamilyPolicyRequireDualStack || len(available) == 2,
		spec.IPFamilyPolicy, "this cluster is not configured for dual-stack services")
	for at, family := range check.Each(at.Child("ipFamilies"), spec.IPFamilies) {
		at.Must(slices.Contains(available, family), family, "not configured on this cluster")
	}
	if *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		spec.IPFamilies = withFamilies(spec.IPFamilies, available...)
	} else if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = available[:1]
	}
}

// withFamilies returns a copy of the families, followed by those of more that it lacks.
func withFamilies(families []corev1.IPFamily, more ...corev1.IPFamily) []corev1.IPFamily {
	all := slices.Clone(families)
	for _, family := range more {
		if !slices.Contains(all, family) {
			all = append(all, family)
		}
	}
	return all
}

// keepsItsPreference is true of an update that leaves a PreferDualStack Service's addresses alone. That must not give it
// another one just because the cluster has gained a family.
func keepsItsPreference(spec, was *corev1.ServiceSpec) bool {
	prefers := new(corev1.IPFamilyPolicyPreferDualStack)
	return ptr.Equal(spec.IPFamilyPolicy, prefers) && ptr.Equal(was.IPFamilyPolicy, prefers) && spec.Type == was.Type &&
		spec.ClusterIP == was.ClusterIP && slices.Equal(spec.ClusterIPs, was.ClusterIPs) &&
		slices.Equal(spec.IPFamilies, was.IPFamilies)
}

// fitToPolicy lets only a change of the policy release the secondary address and family.
func fitToPolicy(policy check.Field, spec, was *corev1.ServiceSpec) {
	if *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		policy.Must(!shrinks(spec.ClusterIPs, was.ClusterIPs) && !shrinks(spec.IPFamilies, was.IPFamilies), spec.IPFamilyPolicy,
			"must be 'SingleStack' to release the secondary cluster IP or IP family")
		return
	}
	spec.ClusterIPs, spec.IPFamilies = primaryIfSame(spec.ClusterIPs, was.ClusterIPs), primaryIfSame(spec.IPFamilies, was.IPFamilies)
	policy.Must(len(spec.ClusterIPs) < 2 && len(spec.IPFamilies) < 2, spec.IPFamilyPolicy,
		"must be 'RequireDualStack' or 'PreferDualStack' when multiple cluster IPs or IP families are specified")
}

func shrinks[T any](list, was []T) bool { return len(list) > 0 && len(list) < len(was) }

func primaryIfSame[T comparable](list, was []T) []T {
	if len(list) > 1 && slices.Equal(list, was) {
		return list[:1:1]
	}
	return list
}

// inferFamilies adds the family of each address that has none.
func inferFamilies(at check.Field, spec *corev1.ServiceSpec, available []corev1.IPFamily) {
	for i, ip := range spec.ClusterIPs {
		if ip != corev1.ClusterIPNone && i >= len(spec.IPFamilies) {
			at.Child("clusterIPs").Index(i).Must(slices.Contains(available, familyOf(ip)), spec.ClusterIPs,
				fmt.Sprintf("may not use %s on a cluster which is not configured for it", familyOf(ip)))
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

func validateClusterIPs(at check.Field, spec, was *corev1.ServiceSpec) {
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
			} else if !slices.Contains(was.ClusterIPs, ip) {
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
