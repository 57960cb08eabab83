package networking

import (
	"cmp"
	"fmt"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	classAnnotation = "kubernetes.io/ingress.class"
	none            = "<none>"
	maxHostsShown   = 3
)

var ingresses = &registry.Kind[*networkingv1.Ingress]{
	Resource:      "ingresses",
	ShortNames:    []string{"ing"},
	StoragePrefix: "/ingress",
	Generation:    func(ing, old *networkingv1.Ingress) bool { return !equality.Semantic.DeepEqual(ing.Spec, old.Spec) },
	Drop:          noteRelaxedNames,
	Validate:      check.Rules(validateIngress),
	ValidateCreate: check.Rules(func(at check.Field, ing *networkingv1.Ingress) {
		if class, annotated := ing.Annotations[classAnnotation]; annotated && ing.Spec.IngressClassName != nil {
			at.Child("annotations", classAnnotation).Must(class == *ing.Spec.IngressClassName,
				class, "must match `ingressClassName` when both are specified")
		}
	}),
	Warn: func(ing *networkingv1.Ingress, _ features.Set) []string {
		if _, annotated := ing.Annotations[classAnnotation]; annotated &&
			ing.Spec.IngressClassName == nil && ing.ResourceVersion == "" {
			return []string{
				fmt.Sprintf("annotation %q is deprecated, please use 'spec.ingressClassName' instead", classAnnotation),
			}
		}
		return nil
	},
	Columns: []registry.Column[*networkingv1.Ingress]{
		registry.Text("Class", "Its IngressClass.", func(ing *networkingv1.Ingress) string {
			return ptr.Deref(ing.Spec.IngressClassName, none)
		}),
		registry.Text("Hosts", "The hosts that its rules match.", ingressHosts),
		registry.Text("Address", "Where its load balancer is reached.", ingressAddresses),
		registry.Text("Ports", "The ports that it serves.", func(ing *networkingv1.Ingress) string {
			if len(ing.Spec.TLS) > 0 {
				return "80, 443"
			}
			return "80"
		}),
		registry.Age[*networkingv1.Ingress](),
	},
	Status: &registry.Status[*networkingv1.Ingress]{
		Validate: check.UpdateRules(func(at check.Field, ing, old *networkingv1.Ingress) {
			check.Ratcheted(at, validateIngressStatus, ing, old)
		}),
		Warn: ingressStatusWarnings,
	},
}

func validateIngressStatus(at check.Field, ing *networkingv1.Ingress) {
	for at, point := range check.Each(at.Child("status", "loadBalancer", "ingress"), ing.Status.LoadBalancer.Ingress) {
		if point.IP != "" {
			at.Child("ip").IP(point.IP)
		}
		at.Child("hostname").IsIfSet(point.Hostname, check.DNSSubdomain, notAnAddress)
	}
}

func ingressStatusWarnings(ing *networkingv1.Ingress, set features.Set) (warnings []string) {
	for i, point := range ing.Status.LoadBalancer.Ingress {
		if point.IP != "" && set.Enabled(features.IPAddressWarnings) {
			warnings = append(warnings,
				validation.GetWarningsForIP(field.NewPath("status", "loadBalancer", "ingress").Index(i), point.IP)...)
		}
	}
	return warnings
}

// noteRelaxedNames keeps an Ingress writable that names a Service whose name begins with a digit.
func noteRelaxedNames(at check.Field, ing *networkingv1.Ingress) {
	note := func(backend *networkingv1.IngressBackend) {
		if backend != nil && backend.Service != nil && len(validation.IsDNS1035Label(backend.Service.Name)) > 0 {
			at.Uses(features.RelaxedServiceNameValidation)
		}
	}
	note(ing.Spec.DefaultBackend)
	for _, rule := range ing.Spec.Rules {
		for _, route := range ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			note(&route.Backend)
		}
	}
}

func validateIngress(at check.Field, ing *networkingv1.Ingress) {
	at, spec := at.Child("spec"), &ing.Spec
	at.Must(len(spec.Rules) > 0 || spec.DefaultBackend != nil, spec.Rules, "either `defaultBackend` or `rules` must be specified")
	check.IfSet(at.Child("defaultBackend"), spec.DefaultBackend, validateBackend)
	if spec.IngressClassName != nil {
		at.Child("ingressClassName").Is(*spec.IngressClassName, check.DNSSubdomain)
	}
	for at, rule := range check.Each(at.Child("rules"), spec.Rules) {
		at.Child("host").IsIfSet(rule.Host, notAnAddress, hostPattern)
		if at := at.Child("http", "paths"); rule.HTTP != nil && at.Require(len(rule.HTTP.Paths) > 0) {
			for at, route := range check.Each(at, rule.HTTP.Paths) {
				validatePath(at, route)
			}
		}
	}
	for at, tls := range check.Each(at.Child("tls"), spec.TLS) {
		for at, host := range check.Each(at.Child("hosts"), tls.Hosts) {
			at.Is(host, hostPattern)
		}
		at.Child("secretName").IsIfSet(tls.SecretName, check.DNSSubdomain)
	}
}

func hostPattern(host string) []string {
	if strings.Contains(host, "*") {
		return validation.IsWildcardDNS1123Subdomain(host)
	}
	return check.DNSSubdomain(host)
}

func notAnAddress(host string) []string {
	if netutils.ParseIPSloppy(host) != nil {
		return []string{"must be a DNS name, not an IP address"}
	}
	return nil
}

func validatePath(at check.Field, route networkingv1.HTTPIngressPath) {
	if route.PathType == nil {
		at.Child("pathType").Required("pathType must be specified")
		return
	}
	switch *route.PathType {
	case networkingv1.PathTypeExact, networkingv1.PathTypePrefix:
		at.Child("path").Is(route.Path, check.AbsolutePath, normalPath)
	case networkingv1.PathTypeImplementationSpecific:
		at.Child("path").IsIfSet(route.Path, check.AbsolutePath)
	default:
		check.OneOf(at.Child("pathType"), *route.PathType, networkingv1.PathTypeExact,
			networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix)
	}
	validateBackend(at.Child("backend"), &route.Backend)
}

// normalPath refuses what a proxy might rewrite before it matches.
func normalPath(text string) (problems []string) {
	for _, part := range []string{"//", "/./", "/../", "%2f", "%2F"} {
		if strings.Contains(text, part) {
			problems = append(problems, fmt.Sprintf("must not contain '%s'", part))
		}
	}
	for _, end := range []string{"/..", "/."} {
		if strings.HasSuffix(text, end) {
			problems = append(problems, fmt.Sprintf("cannot end with '%s'", end))
		}
	}
	return problems
}

func validateBackend(at check.Field, backend *networkingv1.IngressBackend) {
	service, resource := backend.Service, backend.Resource
	if !at.Must((service == nil) != (resource == nil), "", "must have exactly one of resource and service") {
		return
	}
	if resource != nil {
		validateReference(at.Child("resource"), resource.APIGroup, resource.Kind, resource.Name)
		return
	}
	at.Child("service", "name").Require(service.Name != "")
	if at.Enabled(features.RelaxedServiceNameValidation) {
		at.Child("service", "name").Is(service.Name, check.DNSLabel)
	} else {
		at.Child("service", "name").Is(service.Name, validation.IsDNS1035Label)
	}
	switch port := service.Port; {
	case port.Name != "" && port.Number != 0:
		at.Invalid("", "cannot set both port name & port number")
	case port.Name != "":
		at.Child("service", "port", "name").Is(port.Name, validation.IsValidPortName)
	case port.Number != 0:
		at.Child("service", "port", "number").Port(port.Number)
	default:
		at.Required("port name or number is required")
	}
}

func validateReference(at check.Field, group *string, kind, name string) {
	if group != nil {
		at.Child("apiGroup").Is(*group, check.DNSSubdomain)
	}
	at.Child("kind").Need(kind, content.IsPathSegmentName)
	at.Child("name").Need(name, content.IsPathSegmentName)
}

func ingressHosts(ing *networkingv1.Ingress) string {
	var hosts []string
	for _, rule := range ing.Spec.Rules {
		if len(hosts) == maxHostsShown {
			return fmt.Sprintf("%s + %d more...", strings.Join(hosts, ","), len(ing.Spec.Rules)-maxHostsShown)
		}
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	return cmp.Or(strings.Join(hosts, ","), "*")
}

func ingressAddresses(ing *networkingv1.Ingress) string {
	reached := sets.New[string]()
	for _, point := range ing.Status.LoadBalancer.Ingress {
		reached.Insert(cmp.Or(point.IP, point.Hostname))
	}
	return strings.Join(sets.List(reached.Delete("")), ",")
}
