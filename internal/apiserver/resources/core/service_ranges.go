package core

import (
	"encoding/binary"
	"net/netip"

	netutils "k8s.io/utils/net"
)

// serverHost is the host number of the API server's own Service.
const serverHost = 1

// A clusterIPRange numbers the addresses of an IPv4 prefix, so that they can be allocated as hosts.
type clusterIPRange struct{ netip.Prefix }

func (r clusterIPRange) size() int { return 1 << (32 - r.Bits()) }

func (r clusterIPRange) base() uint32 { return binary.BigEndian.Uint32(r.Addr().AsSlice()) }

func (r clusterIPRange) address(host int) string {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, r.base()+uint32(host)))).String()
}

func (r clusterIPRange) hostOf(address string) (host int, inRange bool) {
	ip := netutils.ParseIPSloppy(address).To4()
	if ip == nil || !r.Contains(netip.AddrFrom4([4]byte(ip))) {
		return 0, false
	}
	return int(binary.BigEndian.Uint32(ip) - r.base()), true
}

// staticBand is how many of a range's lowest numbers are left for those who ask for them, as upstream documents.
func staticBand(size, share, most int) int {
	const least = 16
	if size <= least {
		return 0
	}
	return min(max(least, size/share), most)
}
