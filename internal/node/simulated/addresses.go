package simulated

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

const (
	// reservedAddresses, at the start of a range, are the network's and the gateway's.
	reservedAddresses = 2
	// maxHostBits bounds how much of a large range is used.
	maxHostBits = 16
)

// An addressPool allocates one node's Pod IPs during one reconcile. It is rebuilt each time from the Pods' statuses.
type addressPool struct {
	hostIP  string
	network netip.Prefix // invalid if the node has no range
	holders map[string]*corev1.Pod
}

func newAddressPool(node *corev1.Node, pods []*corev1.Pod) *addressPool {
	network, err := netip.ParsePrefix(node.Spec.PodCIDR)
	if err != nil {
		network = fallbackCIDR(internalIP(node))
	}
	pool := &addressPool{
		hostIP: internalIP(node), network: network.Masked(), holders: make(map[string]*corev1.Pod, len(pods)),
	}
	for _, pod := range pods {
		if address := pod.Status.PodIP; address != "" && !podstate.Finished(pod) && pool.holders[address] == nil {
			pool.holders[address] = pod
		}
	}
	return pool
}

// fallbackCIDR returns the range for a node that has no podCIDR. It is a /24 in 100.64.0.0/10, chosen by the last bytes
// of the node's address.
func fallbackCIDR(hostIP string) netip.Prefix {
	host, err := netip.ParseAddr(hostIP)
	if err != nil {
		return netip.Prefix{}
	}
	end := host.As16()
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{100, 64 + end[14]%64, end[15], 0}), 24)
}

// addressFor returns the Pod's address, or allocates one, or returns "" if none is left. If a write with an unknown
// outcome has left two Pods with one address, the second gets a new one.
func (p *addressPool) addressFor(pod *corev1.Pod) string {
	switch {
	case pod.Spec.HostNetwork:
		return p.hostIP
	case p.holders[pod.Status.PodIP] == pod:
		return pod.Status.PodIP
	case !p.network.IsValid():
		return ""
	}
	hostBits := min(p.network.Addr().BitLen()-p.network.Bits(), maxHostBits)
	usable := 1<<hostBits - reservedAddresses - 1 // the last is for broadcast
	// Starting at a hash means that a replacement seldom has its predecessor's address, as on a real node.
	start := int(crc32.ChecksumIEEE([]byte(pod.UID)) >> maxHostBits)
	for i := range usable {
		if address := p.nth(reservedAddresses + (start+i)%usable); p.holders[address] == nil {
			p.holders[address] = pod
			return address
		}
	}
	return ""
}

func (p *addressPool) nth(n int) string {
	bytes := p.network.Addr().As16()
	host := bytes[len(bytes)-2:]
	binary.BigEndian.PutUint16(host, binary.BigEndian.Uint16(host)+uint16(n))
	return netip.AddrFrom16(bytes).Unmap().String()
}
