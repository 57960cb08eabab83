package ipam

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// LoadBalancerOptions are the tunables of [LoadBalancers]. A zero field has the default.
type LoadBalancerOptions struct {
	// Range is IPv4. The default is in the block that RFC 2544 sets aside for tests, which nobody
	// routes, and is clear of the simulated nodes.
	Range netip.Prefix
}

// LoadBalancers gives an address to each LoadBalancer Service that names no class, so that tools
// which wait for one go on. Nothing answers there. The server clears it when the type changes.
func LoadBalancers(o LoadBalancerOptions) control.Runner {
	o.Range = cmp.Or(o.Range, netip.MustParsePrefix("198.19.128.0/17"))
	return control.Controller[*control.Cluster]{
		Identity: control.Identity{Name: "service"},
		For:      control.WholeCluster,
		Uses:     []control.Access{kinds.Services.Read(), kinds.Services.Subresource("status", control.Update)},
		Plan:     o.plan,
	}
}

var servicesByType = kinds.Services.Index(func(svc *corev1.Service) []string { return []string{string(svc.Spec.Type)} })

func (o LoadBalancerOptions) plan(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	services := servicesByType.Get(v, string(corev1.ServiceTypeLoadBalancer))
	slices.SortStableFunc(services, func(a, b *corev1.Service) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	addresses := newPool(o.Range, 32)
	lacking := o.takeStock(services, addresses)

	granted := offers{}
	var others []types.UID
	for _, svc := range services {
		if o.mayAssign(svc) && addresses.claim(requested(svc)) {
			granted[svc.UID] = requested(svc)
		} else if lacking.Has(svc.UID) {
			others = append(others, svc.UID)
		}
	}
	earlier, _ := control.Recall[offers](v)
	made := addresses.offer(others, earlier)
	maps.Copy(made, granted)
	p.Memory = control.Remember(made)

	for _, svc := range services {
		if address, found := made[svc.UID]; found {
			p.Add(o.assign(svc, address))
		} else if lacking.Has(svc.UID) {
			p.Events = append(p.Events, about(svc, syncFailed("no address is left in "+o.Range.String())))
			p.WaitFor(kinds.Services.Ref(svc))
		}
	}
	p.Why = fmt.Sprintf("%d Services get an address, and for %d none is left", len(p.Writes), len(p.Waiting))
	return p
}

// takeStock takes the addresses in use, and returns the Services that need one. Of two that show the same, the older keeps it.
func (o LoadBalancerOptions) takeStock(oldestFirst []*corev1.Service, addresses *pool) sets.Set[types.UID] {
	lacking := sets.New[types.UID]()
	for _, svc := range oldestFirst {
		served := false
		for _, ingress := range svc.Status.LoadBalancer.Ingress {
			served = addresses.claim(single(ingress.IP)) || served
		}
		if !served && o.mayAssign(svc) {
			lacking.Insert(svc.UID)
		}
	}
	return lacking
}

// mayAssign is false for a Service that another load balancer has served, with or without a class.
func (o LoadBalancerOptions) mayAssign(svc *corev1.Service) bool {
	foreign := func(ingress corev1.LoadBalancerIngress) bool { return !o.Range.Contains(single(ingress.IP).Addr()) }
	return svc.Spec.LoadBalancerClass == nil && svc.DeletionTimestamp == nil && !slices.ContainsFunc(svc.Status.LoadBalancer.Ingress, foreign)
}

// single returns the block of one address, or an invalid one.
func single(ip string) netip.Prefix {
	address, _ := netip.ParseAddr(ip)
	return netip.PrefixFrom(address, address.BitLen())
}

func requested(svc *corev1.Service) netip.Prefix { return single(svc.Spec.LoadBalancerIP) }

func (o LoadBalancerOptions) assign(svc *corev1.Service, address netip.Prefix) control.Write {
	write := kinds.Services.UpdateSubresource(svc, "status", func(svc *corev1.Service) {
		svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address.Addr().String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}}
	}).OnSuccess(about(svc, control.Normal("EnsuredLoadBalancer", "Ensured load balancer"))).OnFailure(about(svc, syncFailed(control.Cause)))
	if svc.Spec.LoadBalancerIP != "" && requested(svc) != address {
		message := fmt.Sprintf("loadBalancerIP %s is not a free address in %s, so the Service has another", svc.Spec.LoadBalancerIP, o.Range)
		write = write.OnSuccess(about(svc, control.Warning("LoadBalancerIPUnavailable", message)))
	}
	return write
}

func syncFailed(cause string) control.Event {
	return control.Warning("SyncLoadBalancerFailed", "Error syncing load balancer: "+cause)
}

func about(svc *corev1.Service, event control.Event) control.Event {
	event.About = kinds.Services.Ref(svc)
	return event
}
