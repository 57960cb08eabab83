package simulated

import (
	"hash/crc32"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/api/podstate"
)

const (
	// reservedAddresses, at the start of a range, are the network's and the gateway's.
	reservedAddresses = 2
	// maxHostBits bounds how much of a large range is used.
	maxHostBits = 16
)

func (s Settings) families() []corev1.IPFamily {
	if len(s.Families) == 0 {
		return []corev1.IPFamily{corev1.IPv4Protocol}
	}
	return s.Families
}

// podCIDRs returns a numbered node's range in each of the families.
func (n nodeIndex) podCIDRs(families []corev1.IPFamily) (cidrs []string) {
	for _, family := range families {
		cidr := n.podCIDR()
		if family == corev1.IPv6Protocol {
			cidr = subnet(netip.MustParseAddr("fd00:10:128::"), int(n)).String()
		}
		cidrs = append(cidrs, cidr)
	}
	return cidrs
}

// subnet returns the nth /64 from base on.
func subnet(base netip.Addr, n int) netip.Prefix {
	const bits = 64
	return netip.PrefixFrom(clusternet.Offset(base, new(big.Int).Lsh(big.NewInt(int64(n)), bits)), bits)
}

// internalIPOf returns the node's address of a family, or the zero value.
func internalIPOf(node *corev1.Node, family corev1.IPFamily) netip.Addr {
	for _, a := range node.Status.Addresses {
		ip := clusternet.ParseIP(a.Address)
		if a.Type == corev1.NodeInternalIP && ip.IsValid() && clusternet.FamilyOf(ip) == family {
			return ip
		}
	}
	return netip.Addr{}
}

// addIPv6Address gives a node the counterpart of its IPv4 address, in a cluster that has that family.
func (s Settings) addIPv6Address(node *corev1.Node) {
	ipv4 := internalIPOf(node, corev1.IPv4Protocol)
	if slices.Contains(s.Families, corev1.IPv6Protocol) && ipv4.IsValid() && !internalIPOf(node, corev1.IPv6Protocol).IsValid() {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{
			Type: corev1.NodeInternalIP, Address: clusternet.Simulated(ipv4, corev1.IPv6Protocol).String(),
		})
	}
}

// An addressPool allocates one node's Pod IPs during one reconcile. It is rebuilt each time from the Pods' statuses.
type addressPool struct {
	hostIPs []string
	// networks has one range for each family of the node's Pods, the primary one first.
	networks []netip.Prefix
	holders  map[string]*corev1.Pod
}

// newAddressPool gives Pods the families of their node's ranges, and any other that the cluster has. A node's ranges
// cannot change, so they may be from before the cluster had that family.
func newAddressPool(node *corev1.Node, pods []*corev1.Pod, clusterFamilies []corev1.IPFamily) *addressPool {
	pool := &addressPool{holders: make(map[string]*corev1.Pod, len(pods))}
	var families []corev1.IPFamily
	for _, cidr := range node.Spec.PodCIDRs {
		if network, err := netip.ParsePrefix(cidr); err == nil {
			pool.networks, families = append(pool.networks, network.Masked()), append(families, clusternet.FamilyOf(network.Addr()))
		}
	}
	for _, family := range clusterFamilies {
		if !slices.Contains(families, family) {
			pool.networks, families = append(pool.networks, fallbackCIDR(internalIP(node), family)), append(families, family)
		}
	}
	for _, family := range families {
		if ip := internalIPOf(node, family); ip.IsValid() {
			pool.hostIPs = append(pool.hostIPs, ip.String())
		}
	}
	if len(pool.hostIPs) == 0 {
		pool.hostIPs = []string{internalIP(node)}
	}
	for _, pod := range pods {
		for _, address := range pod.Status.PodIPs {
			if !podstate.Finished(pod) && !pod.Spec.HostNetwork && pool.holders[address.IP] == nil {
				pool.holders[address.IP] = pod
			}
		}
	}
	return pool
}

// fallbackCIDR returns the range for a node that has none of a family. It is a /24 in 100.64.0.0/10 or a /64 in
// fd00:100:64::/48, chosen by the last bytes of the node's address. It is invalid if that is no address.
func fallbackCIDR(hostIP string, family corev1.IPFamily) netip.Prefix {
	host, err := netip.ParseAddr(hostIP)
	if err != nil {
		return netip.Prefix{}
	}
	end := host.As16()
	if family == corev1.IPv6Protocol {
		return subnet(netip.MustParseAddr("fd00:100:64::"), int(end[14])<<8|int(end[15]))
	}
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{100, 64 + end[14]%64, end[15], 0}), 24)
}

// addressesFor returns the Pod's address in each family, and allocates those that it lacks. It returns none if a range
// has none left.
func (p *addressPool) addressesFor(pod *corev1.Pod) (addresses []string) {
	if pod.Spec.HostNetwork {
		return p.hostIPs
	}
	for _, network := range p.networks {
		address := p.addressIn(network, pod)
		if address == "" {
			return nil
		}
		addresses = append(addresses, address)
	}
	return addresses
}

// hasItsAddresses reports whether the Pod's status shows what addressesFor returns.
func (p *addressPool) hasItsAddresses(pod *corev1.Pod) bool {
	return slices.EqualFunc(p.addressesFor(pod), pod.Status.PodIPs, func(want string, has corev1.PodIP) bool { return want == has.IP })
}

// addressIn returns "" if none is left. If a write with an unknown outcome has left two Pods with one address, the
// second gets a new one.
func (p *addressPool) addressIn(network netip.Prefix, pod *corev1.Pod) string {
	for _, address := range pod.Status.PodIPs {
		if p.holders[address.IP] == pod && strings.Contains(address.IP, ":") == network.Addr().Is6() {
			return address.IP
		}
	}
	if !network.IsValid() {
		return ""
	}
	hostBits := min(network.Addr().BitLen()-network.Bits(), maxHostBits)
	usable := 1<<hostBits - reservedAddresses - 1 // the last is for broadcast
	// Starting at a hash means that a replacement seldom has its predecessor's address, as on a real node.
	start := int(crc32.ChecksumIEEE([]byte(pod.UID)) >> maxHostBits)
	for i := range usable {
		address := clusternet.Offset(network.Addr(), big.NewInt(int64(reservedAddresses+(start+i)%usable))).String()
		if holder := p.holders[address]; holder == nil || holder == pod {
			p.holders[address] = pod
			return address
		}
	}
	return ""
}

func primaryAndSecondary(addresses []string) (primary, secondary string) {
	var both [2]string
	copy(both[:], addresses)
	return both[0], both[1]
}
