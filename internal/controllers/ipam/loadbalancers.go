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

// LoadBalancers gives an ingress IP to each LoadBalancer Service that has no loadBalancerClass, so that tools which
// wait for one can go on. Nothing listens on the address. The API server clears it when the Service's type changes.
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
	slices.SortStableFunc(services, func(a, b *corev1.Service) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	addresses := newPool(o.Range, 32)
	unassigned := o.markUsed(services, addresses)

	granted := assignments{}
	var others []types.UID
	for _, svc := range services {
		if o.mayAssign(svc) && addresses.claim(requested(svc)) {
			granted[svc.UID] = requested(svc)
		} else if unassigned.Has(svc.UID) {
			others = append(others, svc.UID)
		}
	}
	earlier, _ := control.Recall[assignments](v)
	assigned := addresses.assign(others, earlier)
	maps.Copy(assigned, granted)
	p.Memory = control.Remember(assigned)

	for _, svc := range services {
		if address, found := assigned[svc.UID]; found {
			p.Add(o.assign(svc, address))
		} else if unassigned.Has(svc.UID) {
			p.Events = append(p.Events, eventOn(svc, syncFailed("no address is left in "+o.Range.String())))
			p.WaitFor(kinds.Services.Ref(svc))
		}
	}
	p.Why = fmt.Sprintf("%d Services get an address, and for %d none is left", len(p.Writes), len(p.Waiting))
	return p
}

// markUsed marks the addresses in use as taken, and returns the Services that need one. If two Services have the same
// address, the older keeps it.
func (o LoadBalancerOptions) markUsed(oldestFirst []*corev1.Service, addresses *pool) sets.Set[types.UID] {
	unassigned := sets.New[types.UID]()
	for _, svc := range oldestFirst {
		hasAddress := false
		for _, ingress := range svc.Status.LoadBalancer.Ingress {
			hasAddress = addresses.claim(hostPrefix(ingress.IP)) || hasAddress
		}
		if !hasAddress && o.mayAssign(svc) {
			unassigned.Insert(svc.UID)
		}
	}
	return unassigned
}

// mayAssign is false for a Service that another load balancer has served, with or without a class.
func (o LoadBalancerOptions) mayAssign(svc *corev1.Service) bool {
	outOfRange := func(ingress corev1.LoadBalancerIngress) bool { return !o.Range.Contains(hostPrefix(ingress.IP).Addr()) }
	return svc.Spec.LoadBalancerClass == nil && svc.DeletionTimestamp == nil &&
		!slices.ContainsFunc(svc.Status.LoadBalancer.Ingress, outOfRange)
}

// hostPrefix returns the block of one address, or an invalid one.
func hostPrefix(ip string) netip.Prefix {
	address, _ := netip.ParseAddr(ip)
	return netip.PrefixFrom(address, address.BitLen())
}

func requested(svc *corev1.Service) netip.Prefix { return hostPrefix(svc.Spec.LoadBalancerIP) }

func (o LoadBalancerOptions) assign(svc *corev1.Service, address netip.Prefix) control.Write {
	write := kinds.Services.UpdateSubresource(svc, "status", func(svc *corev1.Service) {
		svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{
			{IP: address.Addr().String(), IPMode: new(corev1.LoadBalancerIPModeVIP)},
		}
	}).OnSuccess(eventOn(svc, control.Normal("EnsuredLoadBalancer", "Ensured load balancer"))).
		OnFailure(eventOn(svc, syncFailed(control.Cause)))
	if svc.Spec.LoadBalancerIP != "" && requested(svc) != address {
		message := fmt.Sprintf("loadBalancerIP %s is not a free address in %s, so the Service has another",
			svc.Spec.LoadBalancerIP, o.Range)
		write = write.OnSuccess(eventOn(svc, control.Warning("LoadBalancerIPUnavailable", message)))
	}
	return write
}

func syncFailed(cause string) control.Event {
	return control.Warning("SyncLoadBalancerFailed", "Error syncing load balancer: "+cause)
}

func eventOn(svc *corev1.Service, event control.Event) control.Event {
	event.About = kinds.Services.Ref(svc)
	return event
}
