package network

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// deleteStaleFlows deletes the conntrack entries of UDP flows whose backend is gone. They would never expire while
// their client keeps sending.
func deleteStaleFlows(old, cur Plan) error {
	was, is := old.udpFrontends(), cur.udpFrontends()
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

func (p Plan) udpFrontends() map[frontend][]netip.AddrPort {
	frontends := map[frontend][]netip.AddrPort{}
	for _, f := range p.forwardings {
		if f.protocol == "udp" {
			frontends[f.frontend] = slices.Concat(f.backends, f.local)
		}
	}
	return frontends
}

type staleFlows map[frontend][]netip.AddrPort

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	backends, ours := s[frontend{addressOf(flow.Forward.DstIP), "udp", flow.Forward.DstPort}]
	if !ours {
		backends, ours = s[frontend{protocol: "udp", port: flow.Forward.DstPort}]
		ours = ours && interfaceWith(addressOf(flow.Forward.DstIP)).Index != 0
	}
	return ours && flow.Forward.Protocol == unix.IPPROTO_UDP &&
		!slices.Contains(backends, netip.AddrPortFrom(addressOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort))
}
