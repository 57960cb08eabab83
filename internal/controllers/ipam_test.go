package controllers_test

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
)

func (f fleet) podRanges() (ranges []string) {
	for _, node := range clustertest.List[*corev1.Node](f, "") {
		ranges = append(ranges, node.Spec.PodCIDRs...)
	}
	slices.Sort(ranges)
	return ranges
}

func fleetWithRange(cidr string) clustertest.Options {
	opts := fleetRunning()
	opts.Extra = append(opts.Extra,
		ipam.Nodes(ipam.NodeOptions{ClusterCIDR: netip.MustParsePrefix(cidr), MaskSize: 31}),
		ipam.LoadBalancers(ipam.LoadBalancerOptions{Range: netip.MustParsePrefix(cidr)}))
	return opts
}

func TestNodeRangesAvoidThoseInUseUntilNoneIsLeft(t *testing.T) {
	onFleet(t, fleetWithRange("10.0.0.0/29"), func(f fleet) {
		f.Create(`{apiVersion: v1, kind: Node, metadata: {name: wide}, spec: {podCIDRs: ["fd00::/64", 10.0.0.4/30]}}`)
		f.addNode("a", "")
		f.Settle()
		f.restart()
		f.addNode("b", "")
		f.Settle()
		f.addNode("c", "")
		f.Settle()
		f.want("ranges", f.podRanges(), "[10.0.0.0/31 10.0.0.2/31 10.0.0.4/30 fd00::/64]")
		f.want("events", f.Events("c"), "[CIDRNotAvailable: Node c status is now: CIDRNotAvailable]")

		freed := f.node("a")
		f.Delete(freed)
		f.Settle()
		f.want("the range of the node that waited", f.node("c").Spec.PodCIDR, freed.Spec.PodCIDR)
	})
}

func TestARangeWhoseWriteLandsLateGoesToNoOtherNode(t *testing.T) {
	onFleet(t, fleetWithRange("10.0.0.0/31"), func(f fleet) {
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
		f.addNode("z", "")
		f.at(1)
		f.addNode("a", "")
		f.at(60)
		f.want("ranges", f.podRanges(), "[10.0.0.0/31]")
	})
}

func (f fleet) addBalancer(name, spec string) {
	f.Create(`{apiVersion: v1, kind: Service, metadata: {name: ` + name + `}, spec: {type: LoadBalancer, ports: [{port: 80}], ` + spec + `}}`)
	f.Advance(time.Second)
}

func (f fleet) ingress(name string) (addresses string) {
	for _, ingress := range clustertest.Get[*corev1.Service](f, name).Status.LoadBalancer.Ingress {
		addresses += ingress.IP + ingress.Hostname
	}
	return addresses
}

func (f fleet) setIngress(name string, ingress corev1.LoadBalancerIngress) {
	clustertest.EditStatus(f, name, func(svc *corev1.Service) { svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress} })
	f.Settle()
}

func TestLoadBalancersShareOutTheirRange(t *testing.T) {
	onFleet(t, fleetWithRange("192.0.2.0/31"), func(f fleet) {
		f.addBalancer("classy", "loadBalancerClass: example.com/other")
		f.addBalancer("first", "loadBalancerIP: 192.0.2.1")
		f.restart()
		f.addBalancer("second", "loadBalancerIP: 192.0.2.1")
		f.addBalancer("third", "")
		all := func() string {
			return fmt.Sprintf("%s|%s|%s|%s", f.ingress("classy"), f.ingress("first"), f.ingress("second"), f.ingress("third"))
		}
		f.want("addresses", all(), "|192.0.2.1|192.0.2.0|")
		f.want("events", f.Events("second"), "[EnsuredLoadBalancer: Ensured load balancer "+
			"LoadBalancerIPUnavailable: loadBalancerIP 192.0.2.1 is not a free address in 192.0.2.0/31, so the Service has another]")
		f.want("events", f.Events("third"), "[SyncLoadBalancerFailed: Error syncing load balancer: no address is left in 192.0.2.0/31]")

		clustertest.Edit(f, "first", func(svc *corev1.Service) { svc.Spec.Type = corev1.ServiceTypeNodePort })
		f.Settle()
		f.want("addresses after a change of type", all(), "||192.0.2.1|192.0.2.0")
		f.setIngress("second", corev1.LoadBalancerIngress{Hostname: "lb.example.com"})
		f.want("addresses beside another balancer", all(), "||lb.example.com|192.0.2.0")
		f.setIngress("classy", corev1.LoadBalancerIngress{IP: "192.0.2.0"})
		f.want("addresses after a clash", all(), "192.0.2.0||lb.example.com|192.0.2.1")
	})
}
