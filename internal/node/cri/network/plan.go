// Package network connects Pods and Services on a Linux machine. It decides which rules, routes and CNI configuration
// the cluster's objects amount to, and keeps them apart from everybody else's, so that it can remove them again.
package network

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/setpoint/setpoint/internal/node/registration"
)

// Address is where the agent answers its own node's Pods. It is the same on every node, and is routed to none.
var Address = netip.MustParseAddr("169.254.96.10")

// A Cluster is the objects that the network follows, each sort in a stable order. Pods are this node's.
type Cluster struct {
	Node     *corev1.Node
	Nodes    []*corev1.Node
	Services []*corev1.Service
	Slices   []*discoveryv1.EndpointSlice
	Pods     []*corev1.Pod
}

func (c Cluster) simulatedNodes() map[string]bool {
	names := map[string]bool{}
	for _, node := range c.Nodes {
		if node.Labels[registration.SimulatedLabel] == "true" {
			names[node.Name] = true
		}
	}
	return names
}

// podRange returns the zero value for a node that has none.
func podRange(node *corev1.Node) netip.Prefix {
	return append(prefixes(node.Spec.PodCIDRs), netip.Prefix{})[0]
}

// Duties say which parts of the network are the agent's.
type Duties struct {
	// Pods is whether the CNI configuration is its own, and with that the routes between nodes and the host ports.
	Pods bool
	// Services is whether it is the proxy. Relay then leads to the API server.
	Services bool
	Relay    netip.AddrPort
	// Uplink is the index of the interface that has the node's address, or 0.
	Uplink int
}

// A Plan is the network as it should be.
type Plan struct {
	// Routes lead to a gateway, or for the zero value to the agent's own interface.
	Routes map[netip.Prefix]netip.Addr

	forwardings []forwarding
	// own is the range of this node's Pods if the agent connects them, and pods has those of all nodes.
	own    netip.Prefix
	pods   []netip.Prefix
	uplink int
}

// Plan is pure.
func (c Cluster) Plan(duties Duties) Plan {
	p := Plan{Routes: map[netip.Prefix]netip.Addr{}, uplink: duties.Uplink}
	madeUp := c.simulatedNodes()
	var ranges []string
	for _, node := range c.Nodes {
		pods := podRange(node)
		if madeUp[node.Name] || !pods.IsValid() {
			continue
		}
		ranges = append(ranges, pods.String())
		if gateway, ok := ipv4(registration.Address(node, corev1.NodeInternalIP)); ok && duties.Pods && node.Name != c.Node.Name {
			p.Routes[pods] = gateway
		}
	}
	p.pods = prefixes(ranges)
	if duties.Services {
		p.forwardings = c.forwardings(duties.Relay)
		// The machine must find some route before its own connection meets the rules.
		for _, address := range p.clusterIPs() {
			p.Routes[netip.PrefixFrom(address, address.BitLen())] = netip.Addr{}
		}
	}
	if duties.Pods {
		p.own, p.forwardings = podRange(c.Node), append(p.forwardings, c.hostPorts()...)
	}
	taken := map[door]bool{}
	p.forwardings = slices.DeleteFunc(p.forwardings, func(f forwarding) (second bool) {
		second, taken[f.door] = taken[f.door], true
		return second
	})
	return p
}

func (p Plan) clusterIPs() (addresses []netip.Addr) {
	for _, f := range p.forwardings {
		if !f.external && !f.keepsSource {
			addresses = append(addresses, f.address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}
