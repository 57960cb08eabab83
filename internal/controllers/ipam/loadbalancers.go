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
	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// LoadBalancerOptions are the tunables of [LoadBalancers]. A zero field has the default.
type LoadBalancerOptions struct {
	// Range is IPv4, and IPv6 addresses are derived from it. The default is in the block that RFC 2544 sets aside for tests, which nobody
	// routes, and is clear of the simulated nodes.
	Range netip.Prefix
}

// LoadBalancers gives an ingress IP of each of its families to each LoadBalancer Service that has no loadBalancerClass,
// so that tools which wait for one can go on. Nothing listens there. The API server clears them when the Service's type changes.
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
	held, unassigned := o.markUsed(services, addresses)

	granted := assignments{}
	var others []types.UID
	for _, svc := range services {
		if o.mayAssign(svc) && addresses.claim(requested(svc)) {
			granted[svc.UID] = requested(svc)
		} else if address, found := held[svc.UID]; found && o.mayAssign(svc) && !hasItsFamilies(svc) {
			granted[svc.UID] = address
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

// markUsed marks the addresses in use as taken, and returns them and the Services that need one. If two Services have
// the same address, the older keeps it.
func (o LoadBalancerOptions) markUsed(oldestFirst []*corev1.Service, addresses *pool) (assignments, sets.Set[types.UID]) {
	held, unassigned := assignments{}, sets.New[types.UID]()
	for _, svc := range oldestFirst {
		for _, ingress := range svc.Status.LoadBalancer.Ingress {
			if addresses.claim(hostPrefix(ingress.IP)) {
				held[svc.UID] = hostPrefix(ingress.IP)
			}
		}
		if !held[svc.UID].IsValid() && o.mayAssign(svc) {
			unassigned.Insert(svc.UID)
		}
	}
	return held, unassigned
}

func familiesOf(svc *corev1.Service) []corev1.IPFamily {
	if len(svc.Spec.IPFamilies) == 0 { // stored before there were families
		return []corev1.IPFamily{corev1.IPv4Protocol}
	}
	return svc.Spec.IPFamilies
}

// hasItsFamilies is false for a Service that has gained or lost a family since it got its addresses.
func hasItsFamilies(svc *corev1.Service) bool {
	served := sets.New[corev1.IPFamily]()
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		address, _ := netip.ParseAddr(ingress.IP)
		served.Insert(clusternet.FamilyOf(address))
	}
	return served.Equal(sets.New(familiesOf(svc)...))
}

// mayAssign is false for a Service that another load balancer has served, with or without a class.
func (o LoadBalancerOptions) mayAssign(svc *corev1.Service) bool {
	outOfRange := func(ingress corev1.LoadBalancerIngress) bool { return !o.Range.Contains(hostPrefix(ingress.IP).Addr()) }
	return svc.Spec.LoadBalancerClass == nil && svc.DeletionTimestamp == nil &&
		!slices.ContainsFunc(svc.Status.LoadBalancer.Ingress, outOfRange)
}

// hostPrefix returns the block of one address, or an invalid one. Both forms of an address have the same block.
func hostPrefix(ip string) netip.Prefix {
	address, _ := netip.ParseAddr(ip)
	address = clusternet.SimulatedIPv4(address)
	return netip.PrefixFrom(address, address.BitLen())
}

func requested(svc *corev1.Service) netip.Prefix { return hostPrefix(svc.Spec.LoadBalancerIP) }

func (o LoadBalancerOptions) assign(svc *corev1.Service, address netip.Prefix) control.Write {
	write := kinds.Services.UpdateSubresource(svc, "status", func(svc *corev1.Service) {
		svc.Status.LoadBalancer.Ingress = nil
		for _, family := range familiesOf(svc) {
			svc.Status.LoadBalancer.Ingress = append(svc.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{
				IP: clusternet.Simulated(address.Addr(), family).String(), IPMode: new(corev1.LoadBalancerIPModeVIP),
			})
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
