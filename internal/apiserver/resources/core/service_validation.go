package core

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	maxAffinitySeconds = 86400
	onlyLoadBalancer   = "may only be used when `type` is 'LoadBalancer'"
	fixedOnceSet       = "may not change once set"
	// preferClose is the earlier name of PreferSameZone.
	preferClose = "PreferClose"
)

// validateServiceName adds to the kind's ValidName that a name must begin with a letter.
func validateServiceName(at check.Field, svc *corev1.Service) {
	if at.Enabled(features.RelaxedServiceNameValidation) {
		return
	}
	beginsWithLetter := func(at check.Field, name string) {
		at.Must(name == "" || name[0] < '0' || name[0] > '9', name, "a DNS-1035 label must start with an alphabetic character")
	}
	beginsWithLetter(at.Child("metadata", "generateName"), svc.GenerateName)
	beginsWithLetter(at.Child("metadata", "name"), svc.Name)
}

// validateService runs after allocation, which has checked the cluster IPs and their families.
func validateService(at check.Field, svc *corev1.Service) {
	mode, hasMode := svc.Annotations[corev1.AnnotationTopologyMode]
	if hints, hasHints := svc.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]; hasMode && hasHints {
		at.Child("metadata", "annotations").Key(corev1.AnnotationTopologyMode).Must(mode == hints, mode,
			"must match the annotation "+corev1.DeprecatedAnnotationTopologyAwareHints)
	}
	validateSourceRanges(at, svc)
	at, spec := at.Child("spec"), &svc.Spec
	validateServiceType(at, spec)
	validateServicePorts(at.Child("ports"), spec)
	validateTrafficPolicies(at, spec)
	at.Child("selector").Labels(spec.Selector)
	check.NeedOneOf(at.Child("sessionAffinity"), spec.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
	if config := spec.SessionAffinityConfig; spec.SessionAffinity == corev1.ServiceAffinityClientIP &&
		config != nil && config.ClientIP != nil {
		check.RangeIfSet(at.Child("sessionAffinityConfig", "clientIP", "timeoutSeconds"),
			config.ClientIP.TimeoutSeconds, 1, maxAffinitySeconds)
	}
	for at, ip := range check.Each(at.Child("externalIPs"), spec.ExternalIPs) {
		at.EndpointIP(ip)
	}
}

func validateServiceType(at check.Field, spec *corev1.ServiceSpec) {
	check.NeedOneOf(at.Child("type"), spec.Type, corev1.ServiceTypeClusterIP,
		corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort)
	if mayHaveNodePorts(spec) {
		at.Child("clusterIPs").Index(0).Must(!isHeadless(spec), corev1.ClusterIPNone,
			"may not be set to 'None' for "+string(spec.Type)+" services")
	}
	if isExternalName(spec) {
		const why = "may not be set for ExternalName services"
		at.Child("clusterIPs").ForbidIf(len(spec.ClusterIPs) > 0, why)
		at.Child("ipFamilies").ForbidIf(len(spec.IPFamilies) > 0, why)
		at.Child("ipFamilyPolicy").ForbidIf(spec.IPFamilyPolicy != nil, why)
		at.Child("externalName").Need(strings.TrimSuffix(spec.ExternalName, "."), check.DNSSubdomain)
	}
	if !isLoadBalancer(spec) {
		at.Child("allocateLoadBalancerNodePorts").ForbidIf(spec.AllocateLoadBalancerNodePorts != nil, onlyLoadBalancer)
		at.Child("loadBalancerClass").ForbidIf(spec.LoadBalancerClass != nil, onlyLoadBalancer)
	} else if class := spec.LoadBalancerClass; class != nil {
		at.Child("loadBalancerClass").Is(*class, check.QualifiedName)
	}
}

func validateServicePorts(at check.Field, spec *corev1.ServiceSpec) {
	at.Require(len(spec.Ports) > 0 || isHeadless(spec) || isExternalName(spec))
	names, ports, nodePorts := check.Unique[string]{}, check.Unique[string]{}, check.Unique[string]{}
	for at, port := range check.Each(at, spec.Ports) {
		if at := at.Child("name"); (port.Name != "" || len(spec.Ports) > 1) && at.Need(port.Name) {
			at.Is(port.Name, check.DNSLabel)
			names.Add(at, port.Name)
		}
		at.Child("port").Port(port.Port)
		at.Child("targetPort").PortOrName(port.TargetPort)
		at.PortProtocols(port.Protocol, port.AppProtocol)
		ports.Add(at, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		if port.NodePort != 0 {
			at.Child("nodePort").ForbidIf(spec.Type == corev1.ServiceTypeClusterIP, "may not be used when `type` is 'ClusterIP'")
			nodePorts.Add(at.Child("nodePort"), fmt.Sprintf("%d/%s", port.NodePort, port.Protocol))
		}
	}
}

func validateTrafficPolicies(at check.Field, spec *corev1.ServiceSpec) {
	if at, policy := at.Child("externalTrafficPolicy"), spec.ExternalTrafficPolicy; takesExternalTraffic(spec) {
		check.NeedOneOf(at, policy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else {
		at.Must(policy == "", policy, "may only be set for externally-accessible services")
	}
	if at, port := at.Child("healthCheckNodePort"), spec.HealthCheckNodePort; needsHealthCheck(spec) {
		at.Port(port)
	} else {
		at.Must(port == 0, port, "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'")
	}
	check.OneOfIfSet(at.Child("internalTrafficPolicy"), spec.InternalTrafficPolicy,
		corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	distributions := []string{preferClose}
	if at.Enabled(features.PreferSameTrafficDistribution) {
		distributions = append(distributions,
			corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode)
	}
	check.OneOfIfSet(at.Child("trafficDistribution"), spec.TrafficDistribution, distributions...)
}

// validateSourceRanges checks the field or, without it, the annotation that came before it.
func validateSourceRanges(at check.Field, svc *corev1.Service) {
	if ranges := svc.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		at = at.Child("spec", "LoadBalancerSourceRanges") // upstream reports this field path
		at.ForbidIf(!isLoadBalancer(&svc.Spec), onlyLoadBalancer)
		for at, cidr := range check.Each(at, ranges) {
			at.CIDR(strings.TrimSpace(cidr))
		}
	} else if ranges, set := svc.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; set {
		at = at.Child("metadata", "annotations").Key(corev1.AnnotationLoadBalancerSourceRangesKey)
		at.ForbidIf(!isLoadBalancer(&svc.Spec), onlyLoadBalancer)
		if strings.TrimSpace(ranges) == "" {
			return
		}
		for cidr := range strings.SplitSeq(ranges, ",") {
			at.CIDR(strings.TrimSpace(cidr))
		}
	}
}

func validateServiceUpdate(at check.Field, svc, old *corev1.Service) {
	at, spec, was := at.Child("spec"), &svc.Spec, &old.Spec
	if !isExternalName(spec) && !isExternalName(was) {
		at.Child("clusterIPs").Index(0).Must(spec.ClusterIP == was.ClusterIP, spec.ClusterIPs, fixedOnceSet)
		if len(spec.ClusterIPs) == 2 && len(was.ClusterIPs) == 2 {
			at.Child("clusterIPs").Index(1).Must(spec.ClusterIPs[1] == was.ClusterIPs[1], spec.ClusterIPs, fixedOnceSet)
		}
	}
	if isLoadBalancer(spec) && isLoadBalancer(was) {
		at.Child("loadBalancerClass").Must(ptr.Equal(spec.LoadBalancerClass, was.LoadBalancerClass),
			spec.LoadBalancerClass, fixedOnceSet)
	}
	if needsHealthCheck(spec) && needsHealthCheck(was) {
		at.Child("healthCheckNodePort").ForbidIf(spec.HealthCheckNodePort != was.HealthCheckNodePort, "field is immutable")
	}
}

func validateServiceStatus(at check.Field, svc, old *corev1.Service) {
	check.Ratcheted(at, validateLoadBalancerStatus, svc, old)
}

func validateLoadBalancerStatus(at check.Field, svc *corev1.Service) {
	at, ingresses := at.Child("status", "loadBalancer", "ingress"), svc.Status.LoadBalancer.Ingress
	if !isLoadBalancer(&svc.Spec) && !at.Enabled(features.AllowServiceLBStatusOnNonLB) {
		at.ForbidIf(len(ingresses) > 0, "may only be used when `spec.type` is 'LoadBalancer'")
		return
	}
	for at, ingress := range check.Each(at, ingresses) {
		if ingress.IP == "" {
			at.Child("ipMode").ForbidIf(ingress.IPMode != nil, "may not be specified when `ip` is not set")
		} else {
			at.Child("ip").IP(ingress.IP)
			check.NeedOneOf(at.Child("ipMode"), ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP),
				corev1.LoadBalancerIPModeProxy, corev1.LoadBalancerIPModeVIP)
		}
		at.Child("hostname").IsIfSet(ingress.Hostname, check.DNSSubdomain)
		at.Child("hostname").Must(netutils.ParseIPSloppy(ingress.Hostname) == nil,
			ingress.Hostname, "must be a DNS name, not an IP address")
	}
}
