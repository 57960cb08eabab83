package network

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// routeProtocol marks the agent's routes. No routing daemon has this number.
const routeProtocol = 96

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// syncRoutes leaves a destination to whoever has a route to it already.
func syncRoutes(wanted map[netip.Prefix]netip.Addr, own netlink.Link) error {
	existing, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return err
	}
	missing := maps.Clone(wanted)
	for _, route := range existing {
		destination, _ := netip.ParsePrefix(route.Dst.String())
		if gateway, stays := wanted[destination]; stays && gateway == addressOf(route.Gw) {
			delete(missing, destination)
		} else {
			route.Flags = 0 // the kernel's own, which it refuses to be told
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for _, destination := range slices.SortedFunc(maps.Keys(missing), netip.Prefix.Compare) {
		route := &netlink.Route{Dst: ipNet(destination), Gw: missing[destination].AsSlice(), Protocol: routeProtocol}
		if route.Gw == nil {
			route.LinkIndex, route.Scope = own.Attrs().Index, netlink.SCOPE_LINK
		}
		if failure := netlink.RouteAdd(route); failure != nil && !errors.Is(failure, os.ErrExist) {
			err = errors.Join(err, fmt.Errorf("cannot route %s through %s, which must be on this machine's own network: %w", destination, route.Gw, failure))
		}
	}
	return err
}

// forgetStaleFlows ends the UDP flows that no longer lead to a backend. Nothing else would, as long as their client sends.
func forgetStaleFlows(old, cur Plan) error {
	was, is := old.datagramDoors(), cur.datagramDoors()
	if maps.EqualFunc(was, is, slices.Equal) {
		return nil
	}
	for closed := range was {
		if _, open := is[closed]; !open {
			is[closed] = nil
		}
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, staleFlows(is))
	return err
}

func (p Plan) datagramDoors() map[door][]netip.AddrPort {
	doors := map[door][]netip.AddrPort{}
	for _, f := range p.forwardings {
		if f.protocol == "udp" {
			doors[f.door] = slices.Concat(f.backends, f.local)
		}
	}
	return doors
}

type staleFlows map[door][]netip.AddrPort

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	backends, ours := s[door{addressOf(flow.Forward.DstIP), "udp", flow.Forward.DstPort}]
	if !ours {
		backends, ours = s[door{protocol: "udp", port: flow.Forward.DstPort}]
		ours = ours && interfaceWith(addressOf(flow.Forward.DstIP)).Index != 0
	}
	return ours && flow.Forward.Protocol == unix.IPPROTO_UDP && !slices.Contains(backends, netip.AddrPortFrom(addressOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort))
}

func runScript(ctx context.Context, script string) error {
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = strings.NewReader(script)
	if output, err := nft.CombinedOutput(); err != nil {
		first, _, _ := bytes.Cut(output, []byte("\n"))
		return fmt.Errorf("nft refused the rules: %s (%w)", first, err)
	}
	return nil
}

// Blockade names a chain of somebody else's that drops what the machine forwards, as Docker's and ufw's do, or returns "".
// No rule in another table can overrule it.
func Blockade(ctx context.Context) string {
	var listing struct {
		Nftables []struct {
			Chain struct{ Family, Table, Name, Hook, Policy string }
		}
	}
	output, _ := exec.CommandContext(ctx, "nft", "--json", "list", "chains").Output() // it is only for a hint
	_ = json.Unmarshal(output, &listing)
	for _, entry := range listing.Nftables {
		if c := entry.Chain; c.Hook == "forward" && c.Policy == "drop" && (c.Family == "ip" || c.Family == "inet") {
			return c.Family + " " + c.Table + " " + c.Name
		}
	}
	return ""
}

// interfaceWith returns the zero value if only loopback or the agent's own interface has the address.
func interfaceWith(address netip.Addr) net.Interface {
	all, _ := netlink.AddrList(nil, netlink.FAMILY_V4)
	for _, candidate := range all {
		if addressOf(candidate.IP) != address {
			continue
		}
		if link, err := net.InterfaceByIndex(candidate.LinkIndex); err == nil && link.Flags&net.FlagLoopback == 0 && link.Name != linkName {
			return *link
		}
	}
	return net.Interface{}
}

// NodeIP chooses the address by which others reach this machine: that from which it reaches the API server, or else the
// world, or else any. It sends nothing. A machine with no network has Address.
func NodeIP(server []netip.Addr) netip.Addr {
	for _, destination := range append(server, netip.MustParseAddr("192.0.2.1")) {
		routes, _ := netlink.RouteGet(destination.Unmap().AsSlice())
		if len(routes) > 0 && addressOf(routes[0].Src).Is4() && addressOf(routes[0].Src).IsGlobalUnicast() {
			return addressOf(routes[0].Src)
		}
	}
	all, _ := netlink.AddrList(nil, netlink.FAMILY_V4)
	for _, candidate := range all {
		// The gateway of the Pods is on each of their links, and goes with the last.
		if address := addressOf(candidate.IP); address.IsGlobalUnicast() && !strings.HasPrefix(candidate.Label, "veth") {
			return address
		}
	}
	return Address
}
