package core

import (
	"math/big"
	"net/netip"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/apiserver/resources/allocator"
)

// maxHostBits bounds the part of a large range from which addresses are picked. Any address of it can be asked for.
const maxHostBits = 30

// hostsOf leaves out a range's first address, and in IPv4 the last, which is for broadcast.
func hostsOf(prefix netip.Prefix) allocator.Range[netip.Addr] {
	size, unusable := 1<<min(prefix.Addr().BitLen()-prefix.Bits(), maxHostBits), 1
	if prefix.Addr().Is4() {
		unusable = 2
	}
	return allocator.Range[netip.Addr]{
		Size: max(size-unusable, 0), Static: staticBand(size, 16, 256),
		At: func(i int) netip.Addr { return clusternet.Offset(prefix.Addr(), big.NewInt(int64(i)+1)) },
	}
}

// isHostOf has the same exceptions as hostsOf.
func isHostOf(prefix netip.Prefix, ip netip.Addr) bool {
	return prefix.Contains(ip) && ip != prefix.Addr() && (ip.Is6() || prefix.Contains(ip.Next()))
}

func portsOf(ports utilnet.PortRange) allocator.Range[int] {
	return allocator.Range[int]{
		Size: ports.Size, Static: staticBand(ports.Size, 32, 128), At: func(i int) int { return ports.Base + i },
	}
}

// staticBand is how many of a range's lowest numbers are left for those who ask for them, as upstream documents.
func staticBand(size, share, most int) int {
	const least = 16
	if size <= least {
		return 0
	}
	return min(max(least, size/share), most)
}
