package networking

import (
	"context"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const defaultServiceCIDR = "kubernetes"

var serviceCIDRs = &registry.Kind[*networkingv1.ServiceCIDR]{
	Resource:      "servicecidrs",
	ClusterScoped: true,
	ValidateCreate: check.Rules(func(at check.Field, c *networkingv1.ServiceCIDR) {
		validateRanges(at.Child("spec", "cidrs"), c.Spec.CIDRs)
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, c, old *networkingv1.ServiceCIDR) {
		at, ranges, before := at.Child("spec", "cidrs"), c.Spec.CIDRs, old.Spec.CIDRs
		addsFamily := len(before) == 1 && len(ranges) == 2
		if len(ranges) != len(before) && !addsFamily {
			check.Immutable(at, ranges, before)
			return
		}
		for i := range before {
			check.Immutable(at.Index(i), ranges[i], before[i])
		}
		if addsFamily {
			validateRanges(at, ranges)
		}
	}),
	Warn: func(c *networkingv1.ServiceCIDR, _ features.Set) []string {
		if c.Name == defaultServiceCIDR {
			return nil
		}
		return []string{
			"spec.cidrs: this server gives Services their addresses only from the ServiceCIDR named " + defaultServiceCIDR,
		}
	},
	Columns: []registry.Column[*networkingv1.ServiceCIDR]{
		registry.Text("CIDRs", "The ranges of cluster IPs.", func(c *networkingv1.ServiceCIDR) string {
			return strings.Join(c.Spec.CIDRs, ",")
		}),
		registry.Age[*networkingv1.ServiceCIDR](),
	},
	Status: &registry.Status[*networkingv1.ServiceCIDR]{SetOnCreate: true},
	Start: func(ctx context.Context, s *registry.Storage[*networkingv1.ServiceCIDR]) error {
		return s.Ensure(ctx, &networkingv1.ServiceCIDR{
			ObjectMeta: metav1.ObjectMeta{Name: defaultServiceCIDR},
			Spec:       networkingv1.ServiceCIDRSpec{CIDRs: []string{s.Env.Ranges.ClusterIPs.String()}},
			Status: networkingv1.ServiceCIDRStatus{Conditions: []metav1.Condition{{
				Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue,
				Message: "Kubernetes default Service CIDR is ready", LastTransitionTime: metav1.Now(),
			}}},
		})
	},
	Essential: []types.NamespacedName{{Name: defaultServiceCIDR}},
}

func validateRanges(at check.Field, ranges []string) {
	if !at.Require(len(ranges) > 0) || !at.Must(len(ranges) <= 2, ranges, "may only hold up to 2 values") {
		return
	}
	for at, cidr := range check.Each(at, ranges) {
		at.Add(validation.IsValidCIDR(at.Path, cidr)...)
	}
	if len(ranges) == 2 {
		dualStack, err := netutils.IsDualStackCIDRStrings(ranges)
		at.Must(err == nil && dualStack, ranges, "may specify no more than one range for each IP family")
	}
}
