package simulated_test

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestPodsGetAnAddressOfEachOfTheClustersFamilies(t *testing.T) {
	for _, test := range []struct{ clusterIPs, numbered, ownRange, hostIPs string }{
		{"fd00:96::/112", "[fd00:10:128:1::/64]", "[10.1.0.0/24 fd00:100:64:209::/64]", "[{2001:2::c612:1}]"},
		{"10.96.0.0/16,fd00:96::/112", "[10.128.1.0/24 fd00:10:128:1::/64]", "[10.1.0.0/24 fd00:100:64:209::/64]",
			"[{198.18.0.1} {2001:2::c612:1}]"},
	} {
		ranges, err := registry.ParseServiceRanges(test.clusterIPs, "")
		expect(t, "the error", err, nil)
		clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 1, Ranges: ranges}, func(t *testing.T, c *clustertest.Cluster) {
			c.ForbidBadWrites()
			c.Create(`{apiVersion: v1, kind: Node, metadata: {name: own, labels: {setpoint.dev/simulated: "true"}},
				spec: {podCIDRs: [10.1.0.0/24]}, status: {addresses: [{type: InternalIP, address: 192.0.2.9}]}}`)
			c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web},
				spec: {selector: {app: web}, ipFamilies: [IPv6], ports: [{port: 80}]}}`)
			networks := func(node string) (string, *corev1.Pod) {
				c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + node + `, labels: {app: web}},
					spec: {nodeName: ` + node + `, containers: [{name: c, image: i}]}}`)
				pod := clustertest.Await(c, node, podstate.Ready)
				var all []netip.Prefix
				for _, ip := range pod.Status.PodIPs {
					address := netip.MustParseAddr(ip.IP)
					all = append(all, netip.PrefixFrom(address, map[bool]int{true: 24, false: 64}[address.Is4()]).Masked())
				}
				return fmt.Sprint(all), pod
			}
			got, pod := networks("node-1")
			expect(t, "on a numbered node", got, test.numbered)
			expect(t, "its host's addresses", fmt.Sprint(pod.Status.HostIPs), test.hostIPs)
			got, _ = networks("own")
			expect(t, "on a node with a range of one family", got, test.ownRange)
			clustertest.AwaitCount(c, "kubernetes.io/service-name=web", 1, func(slice *discoveryv1.EndpointSlice) bool {
				return slice.AddressType == discoveryv1.AddressTypeIPv6 && len(slice.Endpoints) == 2
			})
		})
	}
}
