package simulated_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func register(t *testing.T, c *clustertest.Cluster, count int) {
	t.Helper()
	if _, err := simulated.Register(t.Context(), c.Config(), count, simulated.Settings{}); err != nil {
		t.Fatal(err)
	}
	c.Settle()
}

func nodeNames(c *clustertest.Cluster, selector string) string {
	var names []string
	for _, node := range clustertest.List[*corev1.Node](c, selector) {
		names = append(names, node.Name)
	}
	return strings.Join(names, " ")
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestARestartRewritesNothing(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 2}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "running", web)
		createPod(c, "gated", web, "readinessGates: [{conditionType: example.com/ok}]")
		clustertest.Edit(c, "node-2", func(n *corev1.Node) { n.Labels["disk"], n.Spec.Unschedulable = "ssd", true })
		c.Advance(2 * time.Second)

		before, writes := c.Revision(), c.CountWrites("update", "pods/status")
		c.StopControllers()
		register(t, c, 2)
		c.StartControllers()
		c.Settle()
		expect(t, "revision", c.Revision(), before)
		expect(t, "status writes", writes(), 0)
	})
}

func TestANodeRegistersWithItsBetaLabels(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		c.StopControllers()
		register(t, c, 1)
		labels := clustertest.Get[*corev1.Node](c, "node-1").Labels
		expect(t, "os", labels["beta.kubernetes.io/os"], "linux")
		expect(t, "arch", labels["beta.kubernetes.io/arch"], runtime.GOARCH)
	})
}

func TestRegisterLeavesOtherNodesAlone(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: node-1}}`)
		createPod(c, "real", web)
		register(t, c, 2)
		expect(t, "simulated nodes", nodeNames(c, simulated.Label), "node-2 node-3")
		expect(t, "the Pod of another node", describe(c, "real"), "Pending")
		register(t, c, 0)
		expect(t, "nodes", nodeNames(c, ""), "node-1")

		if _, err := simulated.Register(t.Context(), c.Config(), 40_000, simulated.Settings{}); err == nil || nodeNames(c, "") != "node-1" {
			t.Errorf("more nodes than there are addresses for: %v", err)
		}
	})
}

func TestThePodsOfARemovedNodeAreReplaced(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 3}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web},
		  spec: {replicas: 3, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {` + web + `}}}}`)
		c.Settle()
		register(t, c, 2)
		c.Delete(clustertest.Get[*corev1.Node](c, "node-2"))
		c.Advance(45 * time.Second) // for the Pod garbage collector

		pods := clustertest.List[*corev1.Pod](c, "app=web")
		expect(t, "Pods", len(pods), 3)
		for _, pod := range pods {
			expect(t, pod.Name, pod.Spec.NodeName+" "+string(pod.Status.Phase), "node-1 Running")
		}
	})
}

func TestTheLeaseIsRenewedEveryTenSeconds(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		const name = "kube-node-lease/node-1"
		first, renewals := clustertest.Get[*coordinationv1.Lease](c, name), c.CountWrites("update", "leases")
		c.Advance(time.Minute)
		lease := clustertest.Get[*coordinationv1.Lease](c, name)
		expect(t, "renewals", renewals(), 6)
		expect(t, "time between", lease.Spec.RenewTime.Sub(first.Spec.RenewTime.Time), time.Minute)
		expect(t, "duration", *lease.Spec.LeaseDurationSeconds, 40)
		expect(t, "owner", lease.OwnerReferences[0].UID, clustertest.Get[*corev1.Node](c, "node-1").UID)
	})
}

func TestASilentNodeCatchesUp(t *testing.T) {
	clustertest.Run(t, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPodWith(c, "stays", "", web)
		createPodWith(c, "deleted", "", web)
		createPodWith(c, "task", "run-for=30s", web, never)
		annotate[*corev1.Node](c, "node-1", "silent=true")
		renewals, reports := c.CountWrites("update", "leases"), c.CountWrites("update", "pods/status")
		createPodWith(c, "late", "", web)
		act(c, "deleted", "delete")
		clustertest.EditStatus(c, "node-1", func(n *corev1.Node) {
			for i := range n.Status.Conditions {
				n.Status.Conditions[i].Status = corev1.ConditionUnknown
			}
		})
		clustertest.EditStatus(c, "stays", func(p *corev1.Pod) { p.Status.Conditions[2].Status = corev1.ConditionFalse })
		c.Advance(time.Minute)
		all := func() string {
			return strings.Join([]string{
				describe(c, "stays"), describe(c, "deleted"), describe(c, "task"), describe(c, "late"),
			}, ", ")
		}
		expect(t, "while silent", all(), "Running web=ready, "+up+", "+up+", Pending")
		expect(t, "writes", renewals()+reports(), 0)

		annotate[*corev1.Node](c, "node-1", "silent")
		expect(t, "revived", all(), up+", gone, Succeeded web=Completed, "+up)
		expect(t, "renewals", renewals(), 1)
		for _, condition := range clustertest.Get[*corev1.Node](c, "node-1").Status.Conditions {
			expect(t, string(condition.Type), condition.Status == corev1.ConditionTrue, condition.Type == corev1.NodeReady)
		}
		annotate[*corev1.Node](c, "node-1", "silent=yes quiet=true")
		expectEvents(t, c, "node-1", "NodeReady: Node node-1 status is now: NodeReady",
			`InvalidSimulation: The annotation simulate.setpoint.dev/silent is ignored: "yes"`,
			"InvalidSimulation: The annotation simulate.setpoint.dev/quiet is ignored")
	})
}

func TestNoPodBecomesReadyOnANotReadyNode(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		set := func(status corev1.ConditionStatus) {
			clustertest.EditStatus(c, "node-1", func(n *corev1.Node) { n.Status.Conditions[3].Status = status })
			c.Settle()
		}
		set(corev1.ConditionFalse)
		createPod(c, "web", web)
		expect(t, "not ready", describe(c, "web"), "Running web=ready")
		set(corev1.ConditionTrue)
		expect(t, "ready", describe(c, "web"), up)
	})
}

func TestAUsersNodeIsSimulatedAndKept(t *testing.T) {
	clustertest.Run(t, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: node-9, labels: {setpoint.dev/simulated: "true"}},
		  status: {capacity: {cpu: 2}}}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: node-9, ` + web + `}}`)
		expect(t, "status", describe(c, "web"), up)
		node, pod := clustertest.Get[*corev1.Node](c, "node-9"), clustertest.Get[*corev1.Pod](c, "web")
		expect(t, "allocatable", amounts(node.Status.Allocatable), "2/128Gi")
		expect(t, "hostname", node.Labels[corev1.LabelHostname], "node-9")
		expect(t, pod.Status.HostIP,
			pod.Status.HostIP == node.Status.Addresses[0].Address && strings.HasPrefix(pod.Status.HostIP, "198.19."), true)
		expect(t, pod.Status.PodIP,
			netip.MustParsePrefix("100.64.0.0/10").Contains(netip.MustParseAddr(pod.Status.PodIP)), true)
		register(t, c, 0)
		expect(t, "nodes", nodeNames(c, ""), "node-9")
	})
}

const refuseAll = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: dead},
	webhooks: [{name: dead.example.com, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {url: "https://dead.example"},
		rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: [%s]}]}]}`

func TestPodsStayReadyWhileLeasesCannotBeWritten(t *testing.T) {
	const leases = corev1.NamespaceNodeLease
	for name, obstruct := range map[string]func(*clustertest.Cluster) (release func()){
		"their namespace is deleted": func(c *clustertest.Cluster) func() {
			c.Delete(clustertest.Get[*corev1.Namespace](c, leases))
			return func() {}
		},
		"their namespace is stuck": func(c *clustertest.Cluster) func() {
			c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: stuck, namespace: kube-node-lease,
			  finalizers: [example.com/a]}}`)
			c.Delete(clustertest.Get[*corev1.Namespace](c, leases))
			return func() { clustertest.Edit(c, leases+"/stuck", func(m *corev1.ConfigMap) { m.Finalizers = nil }) }
		},
		"a webhook is dead": func(c *clustertest.Cluster) func() {
			webhook := c.Create(fmt.Sprintf(refuseAll, "leases"))
			return func() {
				c.Delete(&admissionregistrationv1.ValidatingWebhookConfiguration{
					ObjectMeta: metav1.ObjectMeta{Name: webhook.GetName()},
				})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
				createPod(c, "web", web)
				c.Settle()
				before := clustertest.Get[*corev1.Pod](c, "web").ResourceVersion
				release := obstruct(c)
				c.Advance(3 * time.Minute)
				release()
				c.Advance(time.Minute)

				expect(t, "the Pod's version", clustertest.Get[*corev1.Pod](c, "web").ResourceVersion, before)
				renewed := clustertest.Get[*coordinationv1.Lease](c, leases+"/node-1").Spec.RenewTime
				expect(t, "the Lease is fresh", time.Since(renewed.Time) <= 10*time.Second, true)
				posts := c.CountWrites("update", "nodes/status")
				c.Advance(time.Minute)
				expect(t, "status writes afterwards", posts(), 0)
			})
		})
	}
}

func TestAnOwnerThatNamesAFullNodeBacksOff(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		creates := c.CountWrites("create", "pods")
		c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web},
		  spec: {replicas: 120, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {nodeName: node-1, ` + web + `}}}}`)
		c.Advance(time.Minute)
		phases := map[string]int{}
		for _, pod := range clustertest.List[*corev1.Pod](c, "app=web") {
			phases[string(pod.Status.Phase)+pod.Status.Reason]++
		}
		if phases["Running"] != 110 || phases["FailedOutOfpods"] == 0 || creates() > 200 {
			t.Errorf("%d creates in a minute have left %v", creates(), phases)
		}
	})
}
