package discovery

import (
	"cmp"
	"context"
	"iter"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	maxEndpoints = 1000
	maxAddresses = 100
	maxPorts     = 20000
	maxHints     = 8

	unset = "<unset>"

	// serverService names the Service through which Pods find the API, and its slice.
	serverService = "kubernetes"
)

var endpointSlices = &registry.Kind[*discoveryv1.EndpointSlice]{
	Resource: "endpointslices",
	FastPath: true,
	Default: func(slice *discoveryv1.EndpointSlice) {
		for i := range slice.Ports {
			port := &slice.Ports[i]
			port.Name = cmp.Or(port.Name, new(""))
			port.Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		}
	},
	Drop:          dropHints,
	PrepareCreate: func(_ context.Context, slice *discoveryv1.EndpointSlice) { dropTopology(slice) },
	PrepareUpdate: func(_ context.Context, slice, _ *discoveryv1.EndpointSlice) { dropTopology(slice) },
	// Labels count, since one of them names the Service.
	Generation: func(slice, old *discoveryv1.EndpointSlice) bool {
		same := equality.Semantic.DeepEqual
		return !same(slice.Endpoints, old.Endpoints) || !same(slice.Ports, old.Ports) || !same(slice.Labels, old.Labels)
	},
	Validate:       check.Rules(validateSlice),
	ValidateCreate: check.Rules(validateEndpoints),
	ValidateUpdate: check.UpdateRules(func(at check.Field, slice, old *discoveryv1.EndpointSlice) {
		check.Immutable(at.Child("addressType"), slice.AddressType, old.AddressType)
		retyped := slice.AddressType != old.AddressType && !at.Enabled(features.CanonicalEndpointSliceAddresses)
		if retyped || !objectwalk.Equal(&slice.Endpoints, &old.Endpoints) {
			validateEndpoints(at, slice)
		}
	}),
	Warn:       sliceWarnings,
	WarnAlways: true,
	Columns: []registry.Column[*discoveryv1.EndpointSlice]{
		registry.Text("AddressType", "The type of all its addresses.", func(slice *discoveryv1.EndpointSlice) string {
			return string(slice.AddressType)
		}),
		registry.Text("Ports", "The ports of each endpoint.", portsCell),
		registry.Text("Endpoints", "The addresses.", addressesCell),
		registry.Age[*discoveryv1.EndpointSlice](),
	},
	Start:     advertiseServer,
	Essential: []types.NamespacedName{{Namespace: metav1.NamespaceDefault, Name: serverService}},
}

func dropHints(at check.Field, slice *discoveryv1.EndpointSlice) {
	for i := range slice.Endpoints {
		at, endpoint := at.Child("endpoints").Index(i).Child("hints"), &slice.Endpoints[i]
		if !at.Enabled(features.ServiceTrafficDistribution) {
			check.Drop(at, features.TopologyAwareHints, &endpoint.Hints)
		}
		if endpoint.Hints != nil {
			check.Drop(at.Child("forNodes"), features.PreferSameTrafficDistribution, &endpoint.Hints.ForNodes)
		}
	}
}

// dropTopology ignores a field that only an earlier version of the API could write.
func dropTopology(slice *discoveryv1.EndpointSlice) {
	for i := range slice.Endpoints {
		slice.Endpoints[i].DeprecatedTopology = nil
	}
}

func validateSlice(at check.Field, slice *discoveryv1.EndpointSlice) {
	check.NeedOneOf(at.Child("addressType"), slice.AddressType, discoveryv1.AddressTypeFQDN,
		discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	names := check.Unique[string]{}
	for at, port := range eachOfAtMost(at.Child("ports"), slice.Ports, maxPorts) {
		name := ptr.Deref(port.Name, "")
		at.Child("name").IsIfSet(name, check.DNSLabel)
		names.Add(at.Child("name"), name)
		at.PortProtocols(ptr.Deref(port.Protocol, ""), port.AppProtocol)
	}
}

// eachOfAtMost is check.Each for a list with a limit. It yields nothing of one that is too long.
func eachOfAtMost[T any](at check.Field, items []T, limit int) iter.Seq2[check.Field, T] {
	at.MaxItems(len(items), limit)
	if len(items) > limit {
		items = nil
	}
	return check.Each(at, items)
}

func validateEndpoints(at check.Field, slice *discoveryv1.EndpointSlice) {
	for at, endpoint := range eachOfAtMost(at.Child("endpoints"), slice.Endpoints, maxEndpoints) {
		validateEndpoint(at, endpoint, slice.AddressType)
	}
}

func validateEndpoint(at check.Field, endpoint discoveryv1.Endpoint, addressType discoveryv1.AddressType) {
	at.Child("addresses").Require(len(endpoint.Addresses) > 0)
	at.Child("addresses").MaxItems(len(endpoint.Addresses), maxAddresses)
	for i, address := range endpoint.Addresses {
		validateAddress(at.Child("addresses"), i, address, addressType)
	}
	if name := endpoint.NodeName; name != nil {
		at.Child("nodeName").Is(*name, check.DNSSubdomain)
	}
	if name := endpoint.Hostname; name != nil {
		at.Child("hostname").Is(*name, check.DNSLabel)
	}
	if endpoint.Hints == nil {
		return
	}
	zones, nodes := check.Unique[string]{}, check.Unique[string]{}
	for at, zone := range eachOfAtMost(at.Child("hints", "forZones"), endpoint.Hints.ForZones, maxHints) {
		zones.Add(at.Child("name"), zone.Name)
		at.Child("name").Is(zone.Name, check.LabelValue)
	}
	for at, node := range eachOfAtMost(at.Child("hints", "forNodes"), endpoint.Hints.ForNodes, maxHints) {
		nodes.Add(at.Child("name"), node.Name)
		at.Child("name").Is(node.Name, check.DNSSubdomain)
	}
}

// validateAddress reports the wrong family at the list and not at the item, in the versions in which upstream does.
func validateAddress(list check.Field, i int, address string, addressType discoveryv1.AddressType) {
	at, canonical := list.Index(i), list.Enabled(features.CanonicalEndpointSliceAddresses)
	if !canonical {
		list = at
	}
	switch addressType {
	case discoveryv1.AddressTypeIPv4:
		if at.IP(address) {
			list.Must(netutils.IsIPv4String(address), address, "must be an IPv4 address")
			at.EndpointIP(address)
		}
	case discoveryv1.AddressTypeIPv6:
		if !canonical || at.Passes(func() { at.Add(validation.IsValidIP(at.Path, address)...) }) {
			list.Must(netutils.IsIPv6String(address), address, "must be an IPv6 address")
			at.EndpointIP(address)
		}
	case discoveryv1.AddressTypeFQDN:
		at.Add(validation.IsFullyQualifiedDomainName(at.Path, address)...)
	}
}

func sliceWarnings(slice *discoveryv1.EndpointSlice, set features.Set) (warnings []string) {
	if slice.AddressType == discoveryv1.AddressTypeFQDN {
		return []string{"spec.addressType: FQDN endpoints are deprecated"}
	}
	// The controllers only copy what they find, so they are not the ones to tell.
	manager := slice.Labels[discoveryv1.LabelManagedBy]
	if !set.Enabled(features.IPAddressWarnings) ||
		manager == "endpointslice-controller.k8s.io" || manager == "endpointslicemirroring-controller.k8s.io" {
		return nil
	}
	for i, endpoint := range slice.Endpoints {
		for j, address := range endpoint.Addresses {
			warnings = append(warnings,
				validation.GetWarningsForIP(field.NewPath("endpoints").Index(i).Child("addresses").Index(j), address)...)
		}
	}
	return warnings
}

func portsCell(slice *discoveryv1.EndpointSlice) string {
	var ports []string
	for _, port := range slice.Ports {
		if port.Port != nil {
			ports = append(ports, strconv.Itoa(int(*port.Port)))
		} else {
			ports = append(ports, ptr.Deref(port.Name, "*"))
		}
	}
	return cmp.Or(registry.Abridge(ports, len(ports)), unset)
}

func addressesCell(slice *discoveryv1.EndpointSlice) string {
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return cmp.Or(registry.Abridge(addresses, len(addresses)), unset)
}

// advertiseServer writes the slice of the Service "kubernetes".
func advertiseServer(ctx context.Context, s *registry.Storage[*discoveryv1.EndpointSlice]) error {
	address := s.Env.Advertised()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: serverService,
			Labels: map[string]string{discoveryv1.LabelServiceName: serverService},
		},
		AddressType: discoveryv1.AddressType(clusternet.FamilyOf(address.Addr())),
		Endpoints: []discoveryv1.Endpoint{
			{Addresses: []string{address.Addr().String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}},
		},
		Ports: []discoveryv1.EndpointPort{{Name: new("https"), Port: new(int32(address.Port()))}},
	}
	return s.Advertise(ctx, slice)
}
