// Package clusternet has what the API server, the controllers and the nodes must agree on about a cluster's addresses.
package clusternet

import (
	"math/big"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
)

// AllocatorName is the value of the managed-by label on the IPAddresses that an API server keeps for Services.
const AllocatorName = "ipallocator.k8s.io"

// FamilyOf returns the family of a valid address.
func FamilyOf(address netip.Addr) corev1.IPFamily {
	if address.Unmap().Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// Offset returns the address that comes n after base. The sum must fit base's family.
func Offset(base netip.Addr, n *big.Int) netip.Addr {
	bytes := base.AsSlice()
	sum := new(big.Int).SetBytes(bytes)
	address, _ := netip.AddrFromSlice(sum.Add(sum, n).FillBytes(bytes))
	return address
}

// simulatedIPv6 is in the block that RFC 5180 sets aside for tests, as RFC 2544 does with 198.18.0.0/15.
var simulatedIPv6 = netip.MustParsePrefix("2001:2::/96")

// Simulated returns a made-up IPv4 address in a family. Its IPv6 form ends in the same four bytes, so whatever is
// unique in one family is so in the other.
func Simulated(ipv4 netip.Addr, family corev1.IPFamily) netip.Addr {
	if family == corev1.IPv4Protocol {
		return ipv4
	}
	return Offset(simulatedIPv6.Addr(), new(big.Int).SetBytes(ipv4.AsSlice()))
}

// SimulatedIPv4 undoes Simulated. It returns any other address as it is.
func SimulatedIPv4(address netip.Addr) netip.Addr {
	if !simulatedIPv6.Contains(address) {
		return address
	}
	return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
}

// ServerStandIn is the endpoint of the Service default/kubernetes while the API server has no address that an endpoint
// can have, as on loopback. Real nodes forward it to the server.
func ServerStandIn(family corev1.IPFamily) netip.Addr {
	return Simulated(netip.AddrFrom4([4]byte{198, 19, 127, 1}), family)
}

// ParseIP reads an address as the API's older fields do, which may have leading zeros or be IPv4 in the form of IPv6.
// It returns the zero value for any other text.
func ParseIP(text string) netip.Addr {
	address, _ := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return address.Unmap()
}

// ClusterIPs returns the addresses that a Service holds.
func ClusterIPs(spec *corev1.ServiceSpec) (addresses []netip.Addr) {
	for _, text := range spec.ClusterIPs {
		if address := ParseIP(text); address.IsValid() {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
