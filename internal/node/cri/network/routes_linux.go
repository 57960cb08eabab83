package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
)

// routeProtocol marks the agent's routes. No routing daemon uses this number.
const routeProtocol = 96

// syncRoutes makes the agent's routes equal the wanted ones. If another program already has a route to a destination,
// that route stays.
func syncRoutes(wanted map[netip.Prefix]netip.Addr, own netlink.Link) error {
	existing, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: routeProtocol},
		netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return err
	}
	missing := maps.Clone(wanted)
	for _, route := range existing {
		destination, _ := netip.ParsePrefix(route.Dst.String())
		if gateway, stays := wanted[destination]; stays && gateway == addressOf(route.Gw) {
			delete(missing, destination)
		} else {
			route.Flags = 0 // the kernel sets these flags, and refuses them in a request
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for _, destination := range slices.SortedFunc(maps.Keys(missing), netip.Prefix.Compare) {
		route := &netlink.Route{Dst: ipNet(destination), Gw: missing[destination].AsSlice(), Protocol: routeProtocol}
		if route.Gw == nil {
			route.LinkIndex, route.Scope = own.Attrs().Index, netlink.SCOPE_LINK
		}
		if failure := netlink.RouteAdd(route); failure != nil && !errors.Is(failure, os.ErrExist) {
			err = errors.Join(err, fmt.Errorf("cannot route %s through %s, which must be on this machine's own "+
				"network: %w", destination, route.Gw, failure))
		}
	}
	return err
}
