package network

import (
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
)

// NodeIP chooses the address by which others reach this machine. It prefers the source address of the route to the API
// server, then that of the default route, and then any. It only looks up routes, and sends nothing. On a machine with
// no network it returns Address.
func NodeIP(server []netip.Addr) netip.Addr {
	for _, destination := range append(server, netip.MustParseAddr("192.0.2.1")) {
		routes, _ := netlink.RouteGet(destination.Unmap().AsSlice())
		if len(routes) > 0 && addressOf(routes[0].Src).Is4() && addressOf(routes[0].Src).IsGlobalUnicast() {
			return addressOf(routes[0].Src)
		}
	}
	all, _ := netlink.AddrList(nil, netlink.FAMILY_V4)
	for _, candidate := range all {
		// Skip the Pods' gateway address, which is on each veth and disappears with the last Pod.
		if address := addressOf(candidate.IP); address.IsGlobalUnicast() && !strings.HasPrefix(candidate.Label, "veth") {
			return address
		}
	}
	return Address
}

// interfaceWith returns the interface that has an address. It returns the zero value if none has it but loopback or the
// agent's own.
func interfaceWith(address netip.Addr) net.Interface {
	all, _ := netlink.AddrList(nil, netlink.FAMILY_V4)
	for _, candidate := range all {
		if addressOf(candidate.IP) != address {
			continue
		}
		link, err := net.InterfaceByIndex(candidate.LinkIndex)
		if err == nil && link.Flags&net.FlagLoopback == 0 && link.Name != linkName {
			return *link
		}
	}
	return net.Interface{}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
