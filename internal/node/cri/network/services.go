package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/admit"
)

// otherProxyLabel marks the Services that another proxy handles.
const otherProxyLabel = "service.kubernetes.io/service-proxy-name"

// A frontend is an address, protocol and port at which connections arrive. It holds no text from a user, so it is safe
// to put in an nftables script.
type frontend struct {
	// address is the zero value for every address of the node.
	address  netip.Addr
	protocol protocol
	port     uint16
}

type protocol string

func protocolOf(given corev1.Protocol) protocol {
	return cmp.Or(map[corev1.Protocol]protocol{corev1.ProtocolUDP: "udp", corev1.ProtocolSCTP: "sctp"}[given], "tcp")
}

func (d frontend) String() string {
	if !d.address.IsValid() {
		return fmt.Sprintf("node-%s-%d", d.protocol, d.port)
	}
	return fmt.Sprintf("ip-%s-%s-%d", d.address, d.protocol, d.port)
}

// A forwarding says where the connections to a frontend go.
type forwarding struct {
	frontend
	backends []netip.AddrPort
	// external is true for a node port, an external IP or a load balancer IP. Even a Pod's connection is then
	// masqueraded, so that the reply returns through this node.
	external bool
	// With preserveSourceIP, connections from outside the cluster go only to the local backends, and are not
	// masqueraded.
	preserveSourceIP bool
	local            []netip.AddrPort
	// sources, unless it is nil, holds the only ranges that may connect.
	sources []netip.Prefix
	// affinitySeconds is the timeout of ClientIP session affinity, or 0 for none. Frontends with the same affinityKey
	// send a client to the same backend.
	affinitySeconds int32
	affinityKey     frontend
}

func ipv4(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	return address, err == nil && address.Is4()
}

// forwardings returns those of all Services. Cluster IPs come first, because Plan keeps only the first forwarding of
// each frontend, and an external IP must not take over a cluster IP.
func (c Cluster) forwardings(relay netip.AddrPort) []forwarding {
	slicesOf := map[types.NamespacedName][]*discoveryv1.EndpointSlice{}
	for _, slice := range c.Slices {
		key := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		slicesOf[key] = append(slicesOf[key], slice)
	}
	simulated := c.simulatedNodes()
	var internal, external []forwarding
	for _, service := range c.Services {
		clusterIP, routed := clusterIPOf(service)
		if !routed {
			continue
		}
		for _, port := range service.Spec.Ports {
			all, local := c.backends(slicesOf[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}],
				port, simulated)
			// An API server on loopback publishes a stand-in, or nothing, in place of its address.
			if isServerService(service) && (len(all) == 0 || all[0].Addr() == clusternet.ServerStandIn(corev1.IPv4Protocol)) {
				for _, standIn := range all {
					internal = append(internal, forwarding{
						frontend: frontend{standIn.Addr(), protocolOf(port.Protocol), standIn.Port()}, backends: []netip.AddrPort{relay},
					})
				}
				all = []netip.AddrPort{relay}
			}
			f := forwarding{
				frontend: frontend{clusterIP, protocolOf(port.Protocol), uint16(port.Port)}, backends: all, local: local,
			}
			config := service.Spec.SessionAffinityConfig
			if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP && config != nil && config.ClientIP != nil {
				f.affinitySeconds = ptr.Deref(config.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
				f.affinityKey = f.frontend
			}
			external = append(external, externalForwardings(service, port, f)...)
			if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
				f.backends = local
			}
			internal = append(internal, f)
		}
	}
	return append(internal, external...)
}

func isServerService(service *corev1.Service) bool {
	return service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes"
}

func clusterIPOf(service *corev1.Service) (netip.Addr, bool) {
	if _, thirdParty := service.Labels[otherProxyLabel]; !thirdParty {
		for _, text := range service.Spec.ClusterIPs {
			if address, ok := ipv4(text); ok {
				return address, true
			}
		}
	}
	return netip.Addr{}, false
}

func externalForwardings(service *corev1.Service, port corev1.ServicePort, f forwarding) (all []forwarding) {
	f.external, f.preserveSourceIP = true, service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	if port.NodePort != 0 {
		onNode := f
		onNode.frontend = frontend{protocol: f.protocol, port: uint16(port.NodePort)}
		all = append(all, onNode)
	}
	at := func(text string) {
		if address, ok := ipv4(text); ok {
			f.address = address
			all = append(all, f)
		}
	}
	for _, address := range service.Spec.ExternalIPs {
		at(address)
	}
	if ranges := service.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		f.sources = append([]netip.Prefix{}, prefixes(ranges)...)
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ptr.Deref(ingress.IPMode, "") != corev1.LoadBalancerIPModeProxy {
			at(ingress.IP)
		}
	}
	return all
}

// prefixes parses the IPv4 ranges, and drops those that another contains, because nftables refuses a set with an
// overlap.
func prefixes(texts []string) (all []netip.Prefix) {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil && prefix.Addr().Is4() {
			all = append(all, prefix.Masked())
		}
	}
	slices.SortFunc(all, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	var widest []netip.Prefix
	for _, prefix := range all {
		if len(widest) == 0 || !widest[len(widest)-1].Overlaps(prefix) {
			widest = append(widest, prefix)
		}
	}
	return widest
}

// An endpointSet has the endpoints that are ready, and those that are terminating but still serving. The latter are
// used only if none is ready.
type endpointSet struct{ ready, draining []netip.AddrPort }

func (p *endpointSet) add(backend netip.AddrPort, is discoveryv1.EndpointConditions) {
	if ptr.Deref(is.Ready, true) {
		p.ready = append(p.ready, backend)
	} else if ptr.Deref(is.Serving, true) && ptr.Deref(is.Terminating, false) {
		p.draining = append(p.draining, backend)
	}
}

func (p *endpointSet) best() []netip.AddrPort {
	if len(p.ready) == 0 {
		p.ready = p.draining
	}
	slices.SortFunc(p.ready, netip.AddrPort.Compare)
	return slices.Compact(p.ready)
}

// backends returns all backends of a Service port, and those that are on this node. It leaves out Pods on simulated
// nodes, whose made-up addresses may belong to somebody else.
func (c Cluster) backends(
	endpoints []*discoveryv1.EndpointSlice, of corev1.ServicePort, simulated map[string]bool,
) (all, local []netip.AddrPort) {
	var everywhere, here endpointSet
	for _, slice := range endpoints {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == of.Name && ptr.Deref(p.Protocol, corev1.ProtocolTCP) == of.Protocol &&
				p.Port != nil
		})
		if i < 0 {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			node := ptr.Deref(endpoint.NodeName, "")
			address, ok := ipv4(cmp.Or(endpoint.Addresses...))
			if !ok || simulated[node] {
				continue
			}
			backend := netip.AddrPortFrom(address, uint16(*slice.Ports[i].Port))
			everywhere.add(backend, endpoint.Conditions)
			if node == c.Node.Name {
				here.add(backend, endpoint.Conditions)
			}
		}
	}
	return everywhere.best(), here.best()
}

// hostPorts returns the forwardings to the node's own Pods.
func (c Cluster) hostPorts() (all []forwarding) {
	for _, pod := range c.Pods {
		podIP, ok := ipv4(pod.Status.PodIP)
		if !ok || pod.Spec.HostNetwork || podstate.Finished(pod) {
			continue
		}
		for _, port := range admit.HostPorts(pod) {
			backend := []netip.AddrPort{netip.AddrPortFrom(podIP, uint16(port.ContainerPort))}
			f := forwarding{
				frontend:         frontend{protocol: protocolOf(port.Protocol), port: uint16(port.HostPort)},
				backends:         backend,
				local:            backend,
				preserveSourceIP: true,
			}
			if address, ok := ipv4(port.HostIP); ok && !address.IsUnspecified() {
				f.address = address
			}
			all = append(all, f)
		}
	}
	return all
}
