// Package clusterdns is the node agent's DNS server. It serves the records of Services and Pods, following version
// 1.1.0 of the Kubernetes DNS specification, and forwards all other queries.
package clusterdns

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

const (
	origin = translate.ClusterDomain + "."
	// ttl is short, because a client that has cached the address of a StatefulSet's Pod would call it after the Pod is
	// gone.
	ttl = 5
)

// A Zone maps each name that exists to its records. A name that exists only as the parent of others has no records.
type Zone map[string][]dns.RR

func header(name string, recordType uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: recordType, Class: dns.ClassINET, Ttl: ttl}
}

func startOfAuthority() dns.RR {
	return &dns.SOA{
		Hdr:     header(origin, dns.TypeSOA),
		Ns:      "ns.dns." + origin,
		Mbox:    "hostmaster." + origin,
		Serial:  1,
		Refresh: 7200,
		Retry:   1800,
		Expire:  86400,
		Minttl:  ttl,
	}
}

// NewZone returns the records for the Services and EndpointSlices.
func NewZone(services []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) Zone {
	z := Zone{}
	z.add(startOfAuthority())
	z.add(&dns.TXT{Hdr: header("dns-version."+origin, dns.TypeTXT), Txt: []string{"1.1.0"}})
	slicesOf := map[string][]*discoveryv1.EndpointSlice{}
	for _, slice := range endpoints {
		name := serviceName(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
		slicesOf[name] = append(slicesOf[name], slice)
	}
	for _, service := range services {
		switch name := serviceName(service.Namespace, service.Name); {
		case service.Spec.Type == corev1.ServiceTypeExternalName:
			z.add(&dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: dns.CanonicalName(service.Spec.ExternalName)})
		case service.Spec.ClusterIP == corev1.ClusterIPNone:
			for _, slice := range slicesOf[name] {
				z.addEndpoints(name, slice, service.Spec.PublishNotReadyAddresses)
			}
		default:
			for _, address := range service.Spec.ClusterIPs {
				z.addHost(name, address)
			}
			for _, port := range service.Spec.Ports {
				z.addPort(name, port.Name, port.Protocol, port.Port, name)
			}
		}
	}
	return z
}

func serviceName(namespace, name string) string { return name + "." + namespace + ".svc." + origin }

func (z Zone) add(record dns.RR) {
	name := record.Header().Name
	if !slices.ContainsFunc(z[name], func(old dns.RR) bool { return dns.IsDuplicate(old, record) }) {
		z[name] = append(z[name], record)
	}
	for strings.HasSuffix(name, "."+origin) {
		_, name, _ = strings.Cut(name, ".")
		if _, exists := z[name]; !exists {
			z[name] = nil
		}
	}
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

// addHost adds an address record for the name and for each of the others, and a PTR record that points to the name.
func (z Zone) addHost(name, text string, others ...string) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return // the EndpointSlice has the address type FQDN
	}
	for _, name := range append(others, name) {
		z.add(addressRecord(name, address))
	}
	if reverse, err := dns.ReverseAddr(text); err == nil {
		z.add(&dns.PTR{Hdr: header(reverse, dns.TypePTR), Ptr: name})
	}
}

// addPort adds the SRV records of a port. As in CoreDNS, the Service's own name lists all its ports too, which is how
// the peers of a StatefulSet find each other.
func (z Zone) addPort(service, name string, protocol corev1.Protocol, port int32, target string) {
	names := []string{service}
	if name != "" {
		names = append(names, "_"+name+"._"+strings.ToLower(string(protocol))+"."+service)
	}
	for _, name := range names {
		z.add(&dns.SRV{Hdr: header(name, dns.TypeSRV), Weight: 100, Port: uint16(port), Target: target})
	}
}

func (z Zone) addEndpoints(service string, slice *discoveryv1.EndpointSlice, publishNotReady bool) {
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) && !publishNotReady {
			continue
		}
		address := endpoint.Addresses[0]
		host := cmp.Or(ptr.Deref(endpoint.Hostname, ""), strings.NewReplacer(".", "-", ":", "-").Replace(address)) +
			"." + service
		z.addHost(host, address, service)
		for _, port := range slice.Ports {
			z.addPort(service, ptr.Deref(port.Name, ""), ptr.Deref(port.Protocol, corev1.ProtocolTCP),
				ptr.Deref(port.Port, 0), host)
		}
		if len(slice.Ports) == 0 {
			z.addPort(service, "", "", 0, host)
		}
	}
}

// find returns the records of a name. It synthesises those of ADDRESS.NAMESPACE.pod, where ADDRESS has dashes for dots.
func (z Zone) find(name string) (records []dns.RR, exists bool) {
	if rest, isPod := strings.CutSuffix(name, ".pod."+origin); isPod && strings.Count(rest, ".") == 1 {
		dashed, _, _ := strings.Cut(rest, ".")
		if address, err := netip.ParseAddr(strings.ReplaceAll(dashed, "-", ".")); err == nil {
			return []dns.RR{addressRecord(name, address)}, true
		}
	}
	records, exists = z[name]
	return records, exists
}
