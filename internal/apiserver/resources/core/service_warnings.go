package core

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
)

func serviceWarnings(svc *corev1.Service, set features.Set) []string {
	spec := &svc.Spec
	warnings := serviceAddressWarnings(spec)
	warnIf := func(condition bool, text string) {
		if condition {
			warnings = append(warnings, text)
		}
	}
	warnIf(spec.LoadBalancerIP != "" && netutils.ParseIPSloppy(spec.LoadBalancerIP) == nil &&
		set.Enabled(features.LoadBalancerIPWarning), "spec.loadBalancerIP: not an IP address")
	_, hasHints := svc.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]
	warnIf(hasHints, "annotation "+corev1.DeprecatedAnnotationTopologyAwareHints+
		" is deprecated, please use "+corev1.AnnotationTopologyMode+" instead")
	if isHeadless(spec) && set.Enabled(features.HeadlessServiceWarnings) {
		warnIf(spec.LoadBalancerIP != "", "spec.loadBalancerIP is ignored for headless services")
		warnIf(len(spec.ExternalIPs) > 0, "spec.externalIPs is ignored for headless services")
		warnIf(spec.SessionAffinity != corev1.ServiceAffinityNone, "spec.SessionAffinity is ignored for headless services")
	}
	warnIf(len(spec.ExternalIPs) > 0 && set.Enabled(features.ExternalIPsDeprecation),
		"spec.externalIPs is deprecated and may no longer be implemented in some clusters")
	warnIf(isExternalName(spec) && len(spec.ExternalIPs) > 0, `spec.externalIPs is ignored when spec.type is "ExternalName"`)
	warnIf(!isExternalName(spec) && spec.ExternalName != "", `spec.externalName is ignored when spec.type is not "ExternalName"`)
	warnIf(ptr.Deref(spec.TrafficDistribution, "") == preferClose && set.Enabled(features.PreferCloseDeprecation),
		`spec.trafficDistribution: "PreferClose" is deprecated; use "PreferSameZone"`)
	return warnings
}

func serviceAddressWarnings(spec *corev1.ServiceSpec) (warnings []string) {
	at := field.NewPath("spec")
	warnOf := func(at *field.Path, ip string) {
		if netutils.ParseIPSloppy(ip) != nil { // loadBalancerIP can be any text, and a cluster IP can be None
			warnings = append(warnings, validation.GetWarningsForIP(at, ip)...)
		}
	}
	for i, ip := range spec.ClusterIPs {
		warnOf(at.Child("clusterIPs").Index(i), ip)
	}
	for i, ip := range spec.ExternalIPs {
		warnOf(at.Child("externalIPs").Index(i), ip)
	}
	warnOf(at.Child("loadBalancerIP"), spec.LoadBalancerIP)
	for i, cidr := range spec.LoadBalancerSourceRanges {
		warnings = append(warnings,
			validation.GetWarningsForCIDR(at.Child("loadBalancerSourceRanges").Index(i), strings.TrimSpace(cidr))...)
	}
	return warnings
}

func serviceStatusWarnings(svc *corev1.Service, set features.Set) (warnings []string) {
	for i, ingress := range svc.Status.LoadBalancer.Ingress {
		if ingress.IP != "" && set.Enabled(features.IPAddressWarnings) {
			warnings = append(warnings,
				validation.GetWarningsForIP(field.NewPath("status", "loadBalancer", "ingress").Index(i), ingress.IP)...)
		}
	}
	return warnings
}
