package ipam_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/controllers/ipam"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func podRanges(f controllertest.NodeFixture) (ranges []string) {
	for _, node := range clustertest.List[*corev1.Node](f, "") {
		ranges = append(ranges, node.Spec.PodCIDRs...)
	}
	slices.Sort(ranges)
	return ranges
}

func withRange(cidr string) clustertest.Options {
	opts := controllertest.Only()
	opts.Extra = append(opts.Extra,
		ipam.Nodes(ipam.NodeOptions{Ranges: []ipam.PodRange{{ClusterCIDR: netip.MustParsePrefix(cidr), MaskSize: 31}}}),
		ipam.LoadBalancers(ipam.LoadBalancerOptions{Range: netip.MustParsePrefix(cidr)}))
	return opts
}

func TestNodeRangesAvoidThoseInUseUntilNoneIsLeft(t *testing.T) {
	controllertest.RunNodes(t, withRange("10.0.0.0/29"), func(f controllertest.NodeFixture) {
		f.Create(`{apiVersion: v1, kind: Node, metadata: {name: wide}, spec: {podCIDRs: ["fd00::/64", 10.0.0.4/30]}}`)
		f.AddNode("a", "")
		f.Settle()
		f.Restart()
		f.AddNode("b", "")
		f.Settle()
		f.AddNode("c", "")
		f.Settle()
		f.Want("ranges", podRanges(f), "[10.0.0.0/31 10.0.0.2/31 10.0.0.4/30 fd00::/64]")
		f.Want("events", f.Events("c"), "[CIDRNotAvailable: Node c status is now: CIDRNotAvailable]")

		freed := f.Node("a")
		f.Delete(freed)
		f.Settle()
		f.Want("the range of the node that waited", f.Node("c").Spec.PodCIDR, freed.Spec.PodCIDR)
	})
}

func TestANodeGetsARangeOfEachFamilyOrNone(t *testing.T) {
	opts := controllertest.Only()
	opts.Extra = append(opts.Extra, ipam.Nodes(ipam.NodeOptions{
		Ranges: []ipam.PodRange{
			{ClusterCIDR: netip.MustParsePrefix("fd00:0:0:fff0::/62"), MaskSize: 64},
			{ClusterCIDR: netip.MustParsePrefix("10.0.0.0/23"), MaskSize: 24},
		},
		Reserved: []netip.Prefix{netip.MustParsePrefix("fd00:0:0:fff0::/63"), netip.MustParsePrefix("10.0.1.8/29")},
	}))
	controllertest.RunNodes(t, opts, func(f controllertest.NodeFixture) {
		f.Create(`{apiVersion: v1, kind: Node, metadata: {name: old}, spec: {podCIDRs: ["fd00:0:0:fff2::/64"]}}`)
		f.AddNode("a", "")
		f.Settle()
		f.Want("ranges", f.Node("a").Spec.PodCIDRs, "[fd00:0:0:fff3::/64 10.0.0.0/24]")
		f.Delete(f.Node("old"))
		f.AddNode("b", "")
		f.Settle()
		f.Want("ranges with room in only one family", f.Node("b").Spec.PodCIDRs, "[]")
		f.Want("events", f.Events("b"), "[CIDRNotAvailable: Node b status is now: CIDRNotAvailable]")
	})
}

func TestARangeWhoseWriteLandsLateGoesToNoOtherNode(t *testing.T) {
	controllertest.RunNodes(t, withRange("10.0.0.0/31"), func(f controllertest.NodeFixture) {
		var sent atomic.Bool
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if !r.Is("update", "nodes") || r.Name != "z" {
				return r.Send()
			}
			if !sent.Swap(true) {
				time.AfterFunc(30*time.Second, func() {
					if response, err := r.Send(); err == nil {
						_ = response.Body.Close()
					}
				})
			}
			return nil, faults.ErrLost
		})
		f.AddNode("z", "")
		f.At(1)
		f.AddNode("a", "")
		f.At(60)
		f.Want("ranges", podRanges(f), "[10.0.0.0/31]")
	})
}

func addBalancer(f controllertest.NodeFixture, name, spec string) {
	f.Create(`{apiVersion: v1, kind: Service, metadata: {name: ` + name + `},
		spec: {type: LoadBalancer, ports: [{port: 80}], ` + spec + `}}`)
	f.Advance(time.Second)
}

func ingress(f controllertest.NodeFixture, name string) (addresses string) {
	for _, ingress := range clustertest.Get[*corev1.Service](f, name).Status.LoadBalancer.Ingress {
		addresses += ingress.IP + ingress.Hostname
	}
	return addresses
}

func setIngress(f controllertest.NodeFixture, name string, ingress corev1.LoadBalancerIngress) {
	clustertest.EditStatus(f, name, func(svc *corev1.Service) {
		svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
	})
	f.Settle()
}

func TestALoadBalancerHasAnAddressOfEachOfItsFamilies(t *testing.T) {
	opts := withRange("192.0.2.1/32")
	opts.Ranges.ClusterIPs, opts.Ranges.SecondaryClusterIPs = netip.MustParsePrefix("fd00::/112"), netip.MustParsePrefix("10.96.0.0/16")
	controllertest.RunNodes(t, opts, func(f controllertest.NodeFixture) {
		addBalancer(f, "web", "")
		f.Want("addresses", ingress(f, "web"), "2001:2::c000:201")
		f.Restart()
		addBalancer(f, "late", "ipFamilies: [IPv4]")
		clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) })
		f.Settle()
		f.Want("addresses", ingress(f, "web")+"|"+ingress(f, "late"), "2001:2::c000:201"+"192.0.2.1|")
	})
}

func TestLoadBalancersShareOutTheirRange(t *testing.T) {
	controllertest.RunNodes(t, withRange("192.0.2.0/31"), func(f controllertest.NodeFixture) {
		addBalancer(f, "classy", "loadBalancerClass: example.com/other")
		addBalancer(f, "first", "loadBalancerIP: 192.0.2.1")
		f.Restart()
		addBalancer(f, "second", "loadBalancerIP: 192.0.2.1")
		addBalancer(f, "third", "")
		all := func() string {
			return fmt.Sprintf("%s|%s|%s|%s", ingress(f, "classy"), ingress(f, "first"), ingress(f, "second"),
				ingress(f, "third"))
		}
		f.Want("addresses", all(), "|192.0.2.1|192.0.2.0|")
		f.Want("events", f.Events("second"), "[EnsuredLoadBalancer: Ensured load balancer "+
			"LoadBalancerIPUnavailable: loadBalancerIP 192.0.2.1 is not a free address in 192.0.2.0/31, so the Service has another]")
		f.Want("events", f.Events("third"),
			"[SyncLoadBalancerFailed: Error syncing load balancer: no address is left in 192.0.2.0/31]")

		clustertest.Edit(f, "first", func(svc *corev1.Service) { svc.Spec.Type = corev1.ServiceTypeNodePort })
		f.Settle()
		f.Want("addresses after a change of type", all(), "||192.0.2.1|192.0.2.0")
		setIngress(f, "second", corev1.LoadBalancerIngress{Hostname: "lb.example.com"})
		f.Want("addresses beside another balancer", all(), "||lb.example.com|192.0.2.0")
		setIngress(f, "classy", corev1.LoadBalancerIngress{IP: "192.0.2.0"})
		f.Want("addresses after a clash", all(), "192.0.2.0||lb.example.com|192.0.2.1")
	})
}
