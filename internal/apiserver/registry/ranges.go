package registry

import (
	"cmp"
	"fmt"
	"net/netip"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// ServiceRanges are where Services get their addresses and ports. A zero field stands for its default.
type ServiceRanges struct {
	ClusterIPs netip.Prefix
	NodePorts  utilnet.PortRange
}

// OrDefault fills in the zero fields.
func (r ServiceRanges) OrDefault() ServiceRanges {
	return ServiceRanges{
		ClusterIPs: cmp.Or(r.ClusterIPs, netip.MustParsePrefix("10.96.0.0/16")).Masked(),
		NodePorts:  cmp.Or(r.NodePorts, utilnet.PortRange{Base: 30000, Size: 2768}),
	}
}

// Validate refuses ranges from which the server cannot allocate.
func (r ServiceRanges) Validate() error {
	const widest, narrowest = 8, 29
	if ips := r.OrDefault().ClusterIPs; !ips.Addr().Is4() || ips.Bits() < widest || ips.Bits() > narrowest {
		return fmt.Errorf("the range of cluster IPs is %s: it must be IPv4, from /%d to /%d", ips, widest, narrowest)
	}
	return nil
}
