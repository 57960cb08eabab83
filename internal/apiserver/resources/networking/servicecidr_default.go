package networking

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// The default ServiceCIDR is also the cluster's memory of its ranges, which thus reaches backups and other replicas. It
// is stored even under a version that does not serve the kind.
const (
	defaultServiceCIDR = "kubernetes"
	// nodePortsAnnotation has the range of node ports, unless that is the default one.
	nodePortsAnnotation = "setpoint.dev/service-node-port-range"
)

// rememberedRanges returns those of the last start. A field is zero if there was none, or if somebody has spoilt it.
func rememberedRanges(cache registry.Cache) registry.ServiceRanges {
	stored, found := registry.Get[*networkingv1.ServiceCIDR](cache, "", defaultServiceCIDR)
	if !found {
		return registry.ServiceRanges{}
	}
	var ranges registry.ServiceRanges
	if ips, err := registry.ParseServiceRanges(strings.Join(stored.Spec.CIDRs, ","), ""); err == nil {
		ranges = ips
	}
	if ports, err := registry.ParseServiceRanges("", stored.Annotations[nodePortsAnnotation]); err == nil {
		ranges.NodePorts = ports.NodePorts
	}
	return ranges
}

func setRanges(cidr *networkingv1.ServiceCIDR, ranges registry.ServiceRanges) {
	cidr.Spec.CIDRs = nil
	for _, prefix := range ranges.Prefixes() {
		cidr.Spec.CIDRs = append(cidr.Spec.CIDRs, prefix.String())
	}
	delete(cidr.Annotations, nodePortsAnnotation)
	if ranges.NodePorts != (registry.ServiceRanges{}).OrDefault().NodePorts {
		metav1.SetMetaDataAnnotation(&cidr.ObjectMeta, nodePortsAnnotation, ranges.NodePorts.String())
	}
}

func startDefaultServiceCIDR(ctx context.Context, s *registry.Storage[*networkingv1.ServiceCIDR]) error {
	cidr := &networkingv1.ServiceCIDR{
		ObjectMeta: metav1.ObjectMeta{Name: defaultServiceCIDR},
		Status: networkingv1.ServiceCIDRStatus{Conditions: []metav1.Condition{{
			Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue,
			Message: "Kubernetes default Service CIDR is ready", LastTransitionTime: metav1.Now(),
		}}},
	}
	setRanges(cidr, s.Env.Ranges)
	return s.Ensure(context.WithValue(ctx, keepStatusKey{}, true), cidr)
}

// rememberRanges changes the default ServiceCIDR in place, which no client may do. Services keep the addresses and ports
// that they have, also outside the new ranges.
func rememberRanges(ctx context.Context, s *registry.Storage[*networkingv1.ServiceCIDR]) error {
	ctx = request.WithNamespace(ctx, metav1.NamespaceNone)
	_, err := s.Edit(ctx, defaultServiceCIDR, nil, nil, func(stored *networkingv1.ServiceCIDR) error {
		setRanges(stored, s.Env.Ranges)
		return nil
	})
	return err
}

// ClusterIPRanges returns the ranges from which Services get new addresses, those of the default ServiceCIDR first.
func ClusterIPRanges(env *registry.Env) (ranges []netip.Prefix) {
	if !env.Features.Enabled(features.MultiCIDRServiceAllocator) {
		return env.Ranges.Prefixes()
	}
	own := env.Ranges.Prefixes() // for the moment in which the default one is missing
	for _, cidr := range registry.List[*networkingv1.ServiceCIDR](env.Cache, "") {
		if cidr.Name == defaultServiceCIDR {
			own = usableRanges(cidr)
		} else {
			ranges = append(ranges, usableRanges(cidr)...)
		}
	}
	return slices.Concat(own, ranges)
}

// usableRanges counts a ServiceCIDR as ready until it says otherwise, so that it works without its controller.
func usableRanges(cidr *networkingv1.ServiceCIDR) (ranges []netip.Prefix) {
	ready := meta.FindStatusCondition(cidr.Status.Conditions, networkingv1.ServiceCIDRConditionReady)
	if cidr.DeletionTimestamp != nil || ready != nil && ready.Status != metav1.ConditionTrue {
		return nil
	}
	for _, text := range cidr.Spec.CIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}
