// Package servicecidr implements the ServiceCIDR controller. It marks each range of cluster IPs as ready, and keeps a
// deleted one for as long as a Service has an address that no other range covers.
package servicecidr

import (
	"net/netip"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	finalizer = "networking.k8s.io/service-cidr-finalizer"
	// gracePeriod lets every API server learn of a deletion, and so stop allocating from the range.
	gracePeriod = 10 * time.Second
)

// Controller keeps the finalizer and the Ready condition of each ServiceCIDR.
var Controller = control.Controller[*networkingv1.ServiceCIDR]{
	Identity: control.Identity{Name: "service-cidr-controller", Component: "service-cidr-controller"},
	For:      kinds.ServiceCIDRs,
	Uses:     []control.Access{kinds.ServiceCIDRs.Read(control.Update), kinds.IPAddresses.Read()},
	Plan:     plan,
}

func plan(v control.View, cidr *networkingv1.ServiceCIDR) (p control.Plan[*networkingv1.ServiceCIDR]) {
	switch protected := slices.Contains(cidr.Finalizers, finalizer); {
	case cidr.DeletionTimestamp != nil && protected:
		return planDeletion(v, cidr)
	case cidr.DeletionTimestamp != nil:
	case !protected:
		p.Add(kinds.ServiceCIDRs.Update(cidr, func(cidr *networkingv1.ServiceCIDR) {
			cidr.Finalizers = append(cidr.Finalizers, finalizer)
		}))
		p.Why = "it lacks its finalizer"
	case !meta.IsStatusConditionTrue(cidr.Status.Conditions, networkingv1.ServiceCIDRConditionReady):
		p.Status = withReady(cidr, true, "", "Kubernetes Service CIDR is ready")
	}
	return p
}

var addressesByManager = kinds.IPAddresses.Index(func(address *networkingv1.IPAddress) []string {
	return []string{address.Labels[networkingv1.LabelManagedBy]}
})

func planDeletion(v control.View, cidr *networkingv1.ServiceCIDR) (p control.Plan[*networkingv1.ServiceCIDR]) {
	staying := slices.DeleteFunc(kinds.ServiceCIDRs.List(v, "", labels.Everything()), func(other *networkingv1.ServiceCIDR) bool {
		return other.DeletionTimestamp != nil || other.UID == cidr.UID
	})
	own, others := prefixesOf(cidr), prefixesOf(staying...)
	dependsOnIt := func(address *networkingv1.IPAddress) bool {
		ip, _ := netip.ParseAddr(address.Name)
		covers := func(prefix netip.Prefix) bool { return prefix.Contains(ip) }
		return slices.ContainsFunc(own, covers) && !slices.ContainsFunc(others, covers)
	}
	addresses := addressesByManager.Get(v, clusternet.AllocatorName)
	if !slices.ContainsFunc(addresses, dependsOnIt) {
		if !v.Reached(cidr.DeletionTimestamp.Add(gracePeriod)) {
			p.Why = "an API server may still be allocating from it"
			return p
		}
		var err error
		if addresses, err = addressesByManager.GetLive(v, "", clusternet.AllocatorName); err != nil {
			p.Why = "its addresses cannot be listed: " + err.Error()
			return p
		}
	}
	if i := slices.IndexFunc(addresses, dependsOnIt); i >= 0 {
		p.Status = withReady(cidr, false, networkingv1.ServiceCIDRReasonTerminating,
			"There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR")
		p.WaitFor(kinds.IPAddresses.Ref(addresses[i]))
		p.Why = "a Service has the address " + addresses[i].Name + ", which is in no other ServiceCIDR"
		return p
	}
	p.Add(kinds.ServiceCIDRs.Update(cidr, func(cidr *networkingv1.ServiceCIDR) {
		cidr.Finalizers = slices.DeleteFunc(cidr.Finalizers, func(name string) bool { return name == finalizer })
	}))
	p.Why = "no Service depends on it"
	return p
}

func prefixesOf(cidrs ...*networkingv1.ServiceCIDR) (prefixes []netip.Prefix) {
	for _, cidr := range cidrs {
		for _, text := range cidr.Spec.CIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	return prefixes
}

// withReady returns a status that keeps the conditions of others.
func withReady(cidr *networkingv1.ServiceCIDR, ready bool, reason, message string) *networkingv1.ServiceCIDR {
	conditions := slices.DeleteFunc(slices.Clone(cidr.Status.Conditions), func(c metav1.Condition) bool {
		return c.Type == networkingv1.ServiceCIDRConditionReady
	})
	conditions = append(conditions, control.Condition(networkingv1.ServiceCIDRConditionReady, ready, reason, message))
	return &networkingv1.ServiceCIDR{Status: networkingv1.ServiceCIDRStatus{Conditions: conditions}}
}
