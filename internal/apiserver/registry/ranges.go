package registry

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/setpoint/setpoint/internal/api/clusternet"
)

// ServiceRanges are where Services get their addresses and ports. A zero field stands for what the cluster last had,
// which in a new one is the default.
type ServiceRanges struct {
	// ClusterIPs has the cluster's primary family. A dual-stack cluster has SecondaryClusterIPs of the other one.
	ClusterIPs, SecondaryClusterIPs netip.Prefix
	NodePorts                       utilnet.PortRange
}

// ParseServiceRanges reads the values of --service-cluster-ip-range and --service-node-port-range. Each may be empty.
func ParseServiceRanges(clusterIPs, nodePorts string) (r ServiceRanges, err error) {
	var prefixes [2]netip.Prefix
	for i, text := range strings.Fields(strings.ReplaceAll(clusterIPs, ",", " ")) {
		if i == len(prefixes) {
			return r, fmt.Errorf("the ranges of cluster IPs are %q: give one, or one of each family", clusterIPs)
		}
		if prefixes[i], err = netip.ParsePrefix(text); err != nil {
			return r, fmt.Errorf("the range of cluster IPs is %q: give one such as 10.96.0.0/16 or fd00:10:96::/112", text)
		}
	}
	r.ClusterIPs, r.SecondaryClusterIPs = prefixes[0], prefixes[1]
	if err := r.NodePorts.Set(nodePorts); err != nil {
		return r, fmt.Errorf("the range of node ports is %q: give one such as 30000-32767 (%w)", nodePorts, err)
	}
	return r, r.Validate()
}

// Or fills in the zero fields from other.
func (r ServiceRanges) Or(other ServiceRanges) ServiceRanges {
	if !r.ClusterIPs.IsValid() {
		r.ClusterIPs, r.SecondaryClusterIPs = other.ClusterIPs, other.SecondaryClusterIPs
	}
	return ServiceRanges{r.ClusterIPs.Masked(), r.SecondaryClusterIPs.Masked(), cmp.Or(r.NodePorts, other.NodePorts)}
}

// OrDefault fills in the zero fields with the defaults.
func (r ServiceRanges) OrDefault() ServiceRanges {
	return r.Or(ServiceRanges{
		ClusterIPs: netip.MustParsePrefix("10.96.0.0/16"), NodePorts: utilnet.PortRange{Base: 30000, Size: 2768},
	})
}

// Prefixes returns the ranges of cluster IPs, the primary one first.
func (r ServiceRanges) Prefixes() []netip.Prefix {
	if r.SecondaryClusterIPs.IsValid() {
		return []netip.Prefix{r.ClusterIPs, r.SecondaryClusterIPs}
	}
	return []netip.Prefix{r.ClusterIPs}
}

// Families returns the families of Prefixes.
func (r ServiceRanges) Families() (families []corev1.IPFamily) {
	for _, prefix := range r.Prefixes() {
		families = append(families, clusternet.FamilyOf(prefix.Addr()))
	}
	return families
}

// ServerIP is the cluster IP that is kept for the Service default/kubernetes.
func (r ServiceRanges) ServerIP() netip.Addr { return r.ClusterIPs.Addr().Next() }

// Validate refuses ranges from which the server cannot allocate.
func (r ServiceRanges) Validate() error {
	const fewestHostBits = 3
	r = r.OrDefault()
	for _, ips := range r.Prefixes() {
		if ips.Addr().BitLen()-ips.Bits() < fewestHostBits {
			return fmt.Errorf("the range of cluster IPs is %s: it must have at least %d addresses", ips, 1<<fewestHostBits)
		}
		if ips.Addr().Is4In6() || !ips.Addr().IsGlobalUnicast() {
			return fmt.Errorf("the range of cluster IPs is %s: it must be plain unicast, and not loopback or link-local", ips)
		}
	}
	if r.NodePorts.Base < 1 {
		return fmt.Errorf("the range of node ports is %s: it must begin at 1 or above", r.NodePorts)
	}
	if families := r.Families(); len(families) == 2 && families[0] == families[1] {
		return fmt.Errorf("the ranges of cluster IPs are %s and %s: one must be IPv4 and the other IPv6",
			r.ClusterIPs, r.SecondaryClusterIPs)
	}
	return nil
}
