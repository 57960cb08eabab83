package networking

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var policies = &registry.Kind[*networkingv1.NetworkPolicy]{
	Resource:   "networkpolicies",
	ShortNames: []string{"netpol"},
	Default:    defaultPolicy,
	Generation: func(p, old *networkingv1.NetworkPolicy) bool { return !equality.Semantic.DeepEqual(p.Spec, old.Spec) },
	Validate:   check.Rules(validatePolicy),
	Warn:       policyWarnings,
	WarnAlways: true,
	Columns: []registry.Column[*networkingv1.NetworkPolicy]{
		registry.Text("Pod-Selector", "Which Pods it applies to.", func(p *networkingv1.NetworkPolicy) string {
			return metav1.FormatLabelSelector(&p.Spec.PodSelector)
		}),
		registry.Age[*networkingv1.NetworkPolicy](),
	},
}

// A policyRule is an ingress or an egress rule, with the places of its two lists.
type policyRule struct {
	portsAt, peersAt *field.Path
	ports            []networkingv1.NetworkPolicyPort
	peers            []networkingv1.NetworkPolicyPeer
}

func rulesOf(p *networkingv1.NetworkPolicy) (rules []policyRule) {
	for i, rule := range p.Spec.Ingress {
		at := field.NewPath("spec", "ingress").Index(i)
		rules = append(rules, policyRule{at.Child("ports"), at.Child("from"), rule.Ports, rule.From})
	}
	for i, rule := range p.Spec.Egress {
		at := field.NewPath("spec", "egress").Index(i)
		rules = append(rules, policyRule{at.Child("ports"), at.Child("to"), rule.Ports, rule.To})
	}
	return rules
}

func defaultPolicy(p *networkingv1.NetworkPolicy) {
	for _, rule := range rulesOf(p) {
		for i, port := range rule.ports {
			rule.ports[i].Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		}
	}
	if len(p.Spec.PolicyTypes) == 0 {
		p.Spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(p.Spec.Egress) > 0 {
			p.Spec.PolicyTypes = append(p.Spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
}

func validatePolicy(at check.Field, p *networkingv1.NetworkPolicy) {
	at.Child("spec", "podSelector").Selector(&p.Spec.PodSelector)
	if at, types := at.Child("spec", "policyTypes"),
		p.Spec.PolicyTypes; at.Must(len(types) <= 2, types, "may not specify more than two policyTypes") {
		for at, direction := range check.Each(at, types) {
			check.OneOf(at, direction, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
		}
	}
	for _, rule := range rulesOf(p) {
		at.Path = rule.portsAt
		for at, port := range check.Each(at, rule.ports) {
			validatePolicyPort(at, port)
		}
		at.Path = rule.peersAt
		for at, peer := range check.Each(at, rule.peers) {
			validatePeer(at, peer)
		}
	}
}

func validatePolicyPort(at check.Field, port networkingv1.NetworkPolicyPort) {
	check.OneOfIfSet(at.Child("protocol"), port.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
	if port.Port != nil {
		at.Child("port").PortOrName(*port.Port)
	}
	if port.EndPort == nil {
		return
	}
	at, end := at.Child("endPort"), *port.EndPort
	if at.Must(port.Port != nil && port.Port.Type == intstr.Int, end, "may only be specified when `port` is a number") {
		at.Must(end >= port.Port.IntVal, end, "must be greater than or equal to `port`")
		at.Port(end)
	}
}

func validatePeer(at check.Field, peer networkingv1.NetworkPolicyPeer) {
	at.Child("podSelector").Selector(peer.PodSelector)
	at.Child("namespaceSelector").Selector(peer.NamespaceSelector)
	check.IfSet(at.Child("ipBlock"), peer.IPBlock, validateBlock)
	selects := peer.PodSelector != nil || peer.NamespaceSelector != nil
	at.ForbidIf(selects && peer.IPBlock != nil, "may not specify both ipBlock and another peer")
	if !selects && peer.IPBlock == nil {
		at.Required("must specify a peer")
	}
}

func validateBlock(at check.Field, block *networkingv1.IPBlock) {
	if !at.Child("cidr").Need(block.CIDR) || !at.Child("cidr").CIDR(block.CIDR) {
		return
	}
	for at, except := range check.Each(at.Child("except"), block.Except) {
		if at.CIDR(except) {
			at.Must(strictlyContains(block.CIDR, except), except, "must be a strict subset of `cidr`")
		}
	}
}

func strictlyContains(outer, inner string) bool {
	ranges, err := netutils.ParseCIDRs([]string{outer, inner})
	if err != nil {
		return false
	}
	outerBits, _ := ranges[0].Mask.Size()
	innerBits, _ := ranges[1].Mask.Size()
	return outerBits < innerBits && ranges[0].Contains(ranges[1].IP)
}

func policyWarnings(p *networkingv1.NetworkPolicy, set features.Set) (warnings []string) {
	if !set.Enabled(features.IPAddressWarnings) {
		return nil
	}
	for _, rule := range rulesOf(p) {
		for i, peer := range rule.peers {
			if peer.IPBlock == nil {
				continue
			}
			at := rule.peersAt.Index(i).Child("ipBlock")
			warnings = append(warnings, validation.GetWarningsForCIDR(at.Child("cidr"), peer.IPBlock.CIDR)...)
			for i, except := range peer.IPBlock.Except {
				warnings = append(warnings, validation.GetWarningsForCIDR(at.Child("except").Index(i), except)...)
			}
		}
	}
	return warnings
}
