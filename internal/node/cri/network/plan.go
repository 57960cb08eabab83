// Package network connects Pods and Services on a Linux machine, in place of kube-proxy and a CNI provider. It derives
// nftables rules, routes and a CNI configuration from the cluster's objects. All of these are marked as the agent's, so
// that it can remove them again.
package network

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/node/registration"
)

// Address is the link-local address at which the agent serves DNS and the relay to the API server. It is the same on
// every node, and only the node's own Pods can reach it.
var Address = netip.MustParseAddr("169.254.96.10")

// A Cluster holds the objects from which the network is derived. Each list must be in a stable order. Node is this
// node, and Pods are its Pods.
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

// podCIDR returns the node's IPv4 range, or the zero value if it has none.
func podCIDR(node *corev1.Node) netip.Prefix {
	return append(prefixes(node.Spec.PodCIDRs), netip.Prefix{})[0]
}

// A Scope says which parts of the network the agent manages.
type Scope struct {
	// Pods is true if the agent's CNI configuration is in use. The agent then also manages host ports and the routes
	// between nodes.
	Pods bool
	// Services is true if the agent is the Service proxy. Relay is then the address of its relay to the API server.
	Services bool
	Relay    netip.AddrPort
	// Uplink is the index of the interface that has the node's address, or 0.
	Uplink int
}

// CheckFamilies refuses a cluster that counts on the agent for IPv6, which it does not route. It looks only at what an
// administrator decides, so that no tenant's Service can keep a node from being ready.
func (c Cluster) CheckFamilies(scope Scope) error {
	const remedy = "Setpoint's Pod network and Service proxy are IPv4 only: use a cluster of that family, " +
		"or another CNI provider and another proxy"
	if !scope.Pods && !scope.Services {
		return nil
	}
	if i := slices.IndexFunc(c.Node.Spec.PodCIDRs, netutils.IsIPv6CIDRString); i >= 0 {
		return fmt.Errorf("the node has the IPv6 range %s, and %s", c.Node.Spec.PodCIDRs[i], remedy)
	}
	for _, service := range c.Services {
		if isServerService(service) && netutils.IsIPv6String(service.Spec.ClusterIP) {
			return fmt.Errorf("the Service default/kubernetes has the IPv6 address %s, and %s", service.Spec.ClusterIP, remedy)
		}
	}
	return nil
}

// A Plan is the network as it should be.
type Plan struct {
	// Routes maps each destination to its gateway. The zero address stands for the agent's own interface.
	Routes map[netip.Prefix]netip.Addr

	forwardings []forwarding
	// localCIDR is this node's podCIDR if the agent manages the Pod network. podCIDRs has those of all real nodes.
	localCIDR netip.Prefix
	podCIDRs  []netip.Prefix
	uplink    int
}

// Plan derives the desired network from the objects. It has no side effects.
func (c Cluster) Plan(scope Scope) Plan {
	p := Plan{Routes: map[netip.Prefix]netip.Addr{}, uplink: scope.Uplink}
	simulated := c.simulatedNodes()
	var ranges []string
	for _, node := range c.Nodes {
		pods := podCIDR(node)
		if simulated[node.Name] || !pods.IsValid() {
			continue
		}
		ranges = append(ranges, pods.String())
		gateway, ok := ipv4(registration.Address(node, corev1.NodeInternalIP))
		if ok && scope.Pods && node.Name != c.Node.Name {
			p.Routes[pods] = gateway
		}
	}
	p.podCIDRs = prefixes(ranges)
	if scope.Services {
		p.forwardings = c.forwardings(scope.Relay)
		// A process on the host needs some route to a cluster IP, or its connection fails before it reaches the DNAT
		// rules.
		for _, address := range p.clusterIPs() {
			p.Routes[netip.PrefixFrom(address, address.BitLen())] = netip.Addr{}
		}
	}
	if scope.Pods {
		p.localCIDR, p.forwardings = podCIDR(c.Node), append(p.forwardings, c.hostPorts()...)
	}
	taken := map[frontend]bool{}
	p.forwardings = slices.DeleteFunc(p.forwardings, func(f forwarding) (duplicate bool) {
		duplicate, taken[f.frontend] = taken[f.frontend], true
		return duplicate
	})
	return p
}

func (p Plan) clusterIPs() (addresses []netip.Addr) {
	for _, f := range p.forwardings {
		if !f.external && !f.preserveSourceIP {
			addresses = append(addresses, f.address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}
