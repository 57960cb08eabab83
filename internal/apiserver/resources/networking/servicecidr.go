package networking

import (
	"context"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// keepStatusKey marks the context in which the server creates the default ServiceCIDR, which is ready from the start.
type keepStatusKey struct{}

// The kind declares no Status, since the resource itself takes a status too unless ServiceCIDRStatusFieldWiping is on.
var serviceCIDRs = &registry.Kind[*networkingv1.ServiceCIDR]{
	Resource:      "servicecidrs",
	ClusterScoped: true,
	PrepareCreate: func(ctx context.Context, c *networkingv1.ServiceCIDR) {
		if features.From(ctx).Enabled(features.ServiceCIDRStatusFieldWiping) && ctx.Value(keepStatusKey{}) == nil {
			c.Status = networkingv1.ServiceCIDRStatus{}
		}
	},
	PrepareUpdate: func(ctx context.Context, c, old *networkingv1.ServiceCIDR) {
		if features.From(ctx).Enabled(features.ServiceCIDRStatusFieldWiping) {
			c.Status = old.Status
		}
	},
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
	Columns: []registry.Column[*networkingv1.ServiceCIDR]{
		registry.Text("CIDRs", "The ranges of cluster IPs.", func(c *networkingv1.ServiceCIDR) string {
			return strings.Join(c.Spec.CIDRs, ",")
		}),
		registry.Age[*networkingv1.ServiceCIDR](),
	},
	Routes:    serviceCIDRRoutes,
	Start:     startDefaultServiceCIDR,
	Essential: []types.NamespacedName{{Name: defaultServiceCIDR}},
}

// serviceCIDRRoutes also completes the Env's ranges, which it can do only now that the stored ServiceCIDRs are readable.
func serviceCIDRRoutes(s *registry.Storage[*networkingv1.ServiceCIDR]) registry.Routes {
	remembered := rememberedRanges(s.Env.Cache)
	s.Env.Ranges = s.Env.Ranges.Or(remembered).OrDefault()
	if s.Env.Ranges != remembered.OrDefault() { // only now, or replicas that differ would undo each other's change
		s.Env.OnStart(func(ctx context.Context) error { return rememberRanges(ctx, s) })
	}
	status := registry.Part[*networkingv1.ServiceCIDR]{
		Take: func(next, sent *networkingv1.ServiceCIDR) { next.Status = sent.Status },
	}
	// Without the feature, upstream too lets a writer own fields that its write leaves alone.
	if s.Env.Features.Enabled(features.ServiceCIDRStatusFieldWiping) {
		status.Ignores = []string{"metadata", "spec"}
		s.ResetFieldsStrategy = s.PartRoute(registry.Part[*networkingv1.ServiceCIDR]{Ignores: []string{"status"}})
	}
	return registry.Routes{"status": s.PartRoute(status)}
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
