package nodelifecycle_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/nodelifecycle"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestNodeTaintsFollowConditions(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		taints := func() (keys []string) {
			for _, taint := range clustertest.Get[*corev1.Node](c, "a").Spec.Taints {
				keys = append(keys, taint.Key)
			}
			return keys
		}
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {taints: [{key: mine, effect: NoSchedule}]},
			status: {conditions: [{type: Ready, status: "False"}]}}`)
		controllertest.WantSettled(t, c, taints, "mine", corev1.TaintNodeNotReady)
		clustertest.EditStatus(c, "a", func(node *corev1.Node) {
			node.Status.Conditions = []corev1.NodeCondition{
				{Type: "Ready", Status: "True"}, {Type: "DiskPressure", Status: "True"},
			}
		})
		controllertest.WantSettled(t, c, taints, "mine", corev1.TaintNodeDiskPressure)
		clustertest.Edit(c, "a", func(node *corev1.Node) { node.Spec.Unschedulable = true })
		controllertest.WantSettled(t, c, taints, "mine", corev1.TaintNodeDiskPressure, corev1.TaintNodeUnschedulable)
	})
}

// withLongGracePeriod trusts conditions for an hour, so that a test need not send heartbeats.
func withLongGracePeriod(largeZone int) clustertest.Options {
	o := nodelifecycle.DefaultOptions()
	o.LargeZoneThreshold = largeZone
	opts := controllertest.Only("taint-eviction-controller")
	o.GracePeriod = time.Hour
	opts.Extra = nodelifecycle.Runners(o)
	return opts
}

func readiness(f controllertest.NodeFixture, name string) string {
	for _, condition := range f.Node(name).Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return strings.TrimSpace(string(condition.Status) + " " + condition.Reason)
		}
	}
	return ""
}

// noExecuteTaints lists the NoExecute taints, as in "a:not-ready".
func noExecuteTaints(f controllertest.NodeFixture) (taints []string) {
	for _, node := range clustertest.List[*corev1.Node](f, "") {
		for _, taint := range node.Spec.Taints {
			if taint.Effect == corev1.TaintEffectNoExecute {
				taints = append(taints, node.Name+":"+strings.TrimPrefix(taint.Key, "node.kubernetes.io/"))
			}
		}
	}
	return taints
}

func stopHeartbeats(f controllertest.NodeFixture, silent bool, nodes ...string) {
	for _, name := range nodes {
		clustertest.Edit(f, name, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", fmt.Sprint(silent))
		})
	}
}

const sixReplicas = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
	spec: {replicas: 6, selector: {matchLabels: {app: web}},
	template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}`

func TestASilentNodesPodsReappearAfterTheGracePeriodAndTheToleration(t *testing.T) {
	for _, feed := range []clustertest.Feed{clustertest.Embedded, clustertest.ClientGo} {
		controllertest.RunNodesWith(t, feed, clustertest.Options{Nodes: 3}, func(f controllertest.NodeFixture) {
			f.Create(sixReplicas)
			f.At(15)
			stopHeartbeats(f, true, "node-1")
			f.Start = clustertest.Get[*coordinationv1.Lease](f, "kube-node-lease/node-1").Spec.RenewTime.Time
			stranded := f.Pods(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "node-1" })
			f.Want("Pods on the node", len(stranded), 2)
			unready := func(pod *corev1.Pod) bool { return !podstate.Ready(pod) }

			f.At(49.999)
			f.Want("the node", readiness(f, "node-1"), "True KubeletReady")
			f.At(51.1)
			f.Want("the node", readiness(f, "node-1"), "Unknown NodeStatusUnknown")
			f.Want("taints", noExecuteTaints(f), "[node-1:unreachable]")
			f.Want("unready Pods", f.Pods(unready), stranded)
			f.At(349.999)
			f.Want("Pods", len(clustertest.List[*corev1.Pod](f, "")), 6)
			f.Want("deleted Pods", f.DeletedPods(), "[]")
			f.At(351.1)
			f.Want("deleted Pods", f.DeletedPods(), stranded)
			f.Want("disrupted Pods", f.Pods(podstate.Disrupted), stranded)
			f.Want("available", clustertest.Get[*appsv1.Deployment](f, "web").Status.AvailableReplicas, 6)
			f.Want("the node's events", f.Events("node-1"), "[NodeNotReady: Node node-1 status is now: NodeNotReady]")

			stopHeartbeats(f, false, "node-1")
			f.Settle()
			f.Want("taints", f.Node("node-1").Spec.Taints, "[]")
			f.Want("Pods", len(clustertest.List[*corev1.Pod](f, "")), 6)
		})
	}
}

func TestNothingIsEvictedWhenEveryNodeFallsSilent(t *testing.T) {
	controllertest.RunNodes(t, clustertest.Options{Nodes: 3}, func(f controllertest.NodeFixture) {
		f.Create(sixReplicas)
		f.AddPod("impatient", `nodeName: node-1,
			tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]`)
		f.At(5)
		stopHeartbeats(f, true, "node-1")
		f.At(15)
		stopHeartbeats(f, true, "node-2", "node-3")
		f.At(55)
		f.Want("readiness", readiness(f, "node-1") != readiness(f, "node-2"), true)
		f.Want("taints while some nodes seem up", noExecuteTaints(f), "[]")
		f.At(3600)
		f.Want("taints", noExecuteTaints(f), "[]")
		f.Want("deleted Pods", f.DeletedPods(), "[]")

		stopHeartbeats(f, false, "node-1")
		f.At(3649)
		f.Want("taints while the others may follow", noExecuteTaints(f), "[]")
		f.At(3661)
		f.Want("taints", noExecuteTaints(f), "[node-2:unreachable node-3:unreachable]")
	})
}

func TestAHeartbeatCountsWhenItIsSeen(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("nodelifecycle"), func(f controllertest.NodeFixture) {
		skews := map[string]time.Duration{"ahead": time.Hour, "behind": -time.Hour}
		for name := range skews {
			f.AddNode(name, "")
			f.Create(`{apiVersion: coordination.k8s.io/v1, kind: Lease,
				metadata: {name: ` + name + `, namespace: kube-node-lease}}`)
		}
		f.AddNode("leaseless", "")
		for _, second := range []float64{40, 80} {
			f.At(second)
			f.SetNodeReady(corev1.ConditionTrue, "leaseless")
			for name, skew := range skews {
				clustertest.Edit(f, "kube-node-lease/"+name, func(lease *coordinationv1.Lease) {
					lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(skew)))
				})
			}
		}
		f.At(100) // neither of these is a heartbeat
		f.Delete(clustertest.Get[*coordinationv1.Lease](f, "kube-node-lease/behind"))
		clustertest.Edit(f, "ahead", func(node *corev1.Node) { node.Spec.Unschedulable = true })
		all := func() []string {
			return []string{readiness(f, "ahead"), readiness(f, "behind"), readiness(f, "leaseless")}
		}
		f.At(129.999)
		f.Want("the nodes", all(), "[True True True]")
		f.At(130)
		f.Want("the nodes", all(), slices.Repeat([]string{"Unknown NodeStatusUnknown"}, 3))
	})
}

func TestAnOutageOfTheControllersMarksNoNodeUnknown(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("nodelifecycle"), func(f controllertest.NodeFixture) {
		f.AddNode("a", "")
		f.At(30)
		f.StopControllers()
		f.At(1000)
		f.StartControllers()
		f.At(1049.999)
		f.Want("the node", readiness(f, "a"), "True")
		f.At(1050)
		f.Want("the node", readiness(f, "a"), "Unknown NodeStatusUnknown")
	})
}

func TestANewNodeHasAMinuteToPostItsStatus(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("nodelifecycle"), func(f controllertest.NodeFixture) {
		f.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}}`)
		f.At(59.999)
		f.Want("the node", readiness(f, "a"), "")
		f.At(60)
		f.Want("the node", readiness(f, "a"), "Unknown NodeStatusNeverUpdated")
		f.Want("conditions", len(f.Node("a").Status.Conditions), 4)
	})
}

func TestEveryPodOfANodeThatIsDownEndsNotReady(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("nodelifecycle"), func(f controllertest.NodeFixture) {
		f.AddNode("a", "")
		for _, name := range []string{"p", "q", "r"} {
			f.AddPod(name, "nodeName: a")
		}
		repair := f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "pods/status") && r.Name == "q" {
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		f.SetNodeReady(corev1.ConditionFalse, "a")
		f.At(1)
		f.Want("ready Pods, half-way", f.Pods(podstate.Ready), "[q]")
		f.StopControllers()
		repair()
		f.StartControllers()
		f.At(2)
		f.Want("ready Pods", f.Pods(podstate.Ready), "[]")

		f.SetPodReady("p")
		f.At(50)
		f.Want("ready by a live kubelet's word", f.Pods(podstate.Ready), "[p]")
		f.At(52)
		f.Want("ready Pods of a silent node", f.Pods(podstate.Ready), "[]")
		f.SetPodReady("p")
		f.At(57)
		f.Want("ready Pods after a relapse", f.Pods(podstate.Ready), "[]")
	})
}

func TestZonesAreTaintedAtTheirOwnPace(t *testing.T) {
	for name, test := range map[string]struct {
		up, down  int
		downLabel string
		tainted   [4]int // at once, after 9 s, after 10 s and after 100 s
	}{
		"healthy":             {up: 4, down: 4, tainted: [4]int{1, 1, 2, 4}},
		"two of three":        {up: 1, down: 2, tainted: [4]int{1, 1, 2, 2}},
		"unhealthy and small": {up: 2, down: 3},
		"unhealthy and large": {up: 4, down: 5, tainted: [4]int{1, 1, 1, 2}},
		"down altogether":     {down: 3, tainted: [4]int{1, 1, 2, 3}},
		"excluded from counts": {
			up: 2, down: 3, downLabel: `, node.kubernetes.io/exclude-disruption: ""`, tainted: [4]int{1, 1, 2, 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			controllertest.RunNodes(t, withLongGracePeriod(8), func(f controllertest.NodeFixture) {
				f.StopControllers()
				f.AddNode("other-up", "topology.kubernetes.io/zone: other")
				f.AddNode("other-down", "topology.kubernetes.io/zone: other")
				f.SetNodeReady(corev1.ConditionFalse, "other-down")
				for i := range test.up {
					f.AddNode(fmt.Sprint("up", i), "topology.kubernetes.io/zone: z")
				}
				for i := range test.down {
					f.AddNode(fmt.Sprint("down", i), "topology.kubernetes.io/zone: z"+test.downLabel)
					f.SetNodeReady(corev1.ConditionFalse, fmt.Sprint("down", i))
				}
				for i, second := range []float64{0.5, 9.5, 10.5, 100.5} {
					f.Restart() // which must not quicken the pace
					f.At(second)
					f.Want("tainted nodes, with the other zone's", len(noExecuteTaints(f)), test.tainted[i]+1)
				}
			})
		})
	}
}

func TestANodeThatCannotBeTaintedHoldsUpNoOther(t *testing.T) {
	controllertest.RunNodes(t, withLongGracePeriod(50), func(f controllertest.NodeFixture) {
		for _, name := range []string{"a", "b", "c"} {
			f.AddNode(name, "")
		}
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "nodes") && r.Name == "a" {
				return faults.Refuse(apierrors.NewConflict(corev1.Resource("nodes"), "a", errors.New("always")))
			}
			return r.Send()
		})
		f.SetNodeReady(corev1.ConditionFalse, "a", "b")
		f.At(30)
		f.Want("taints", noExecuteTaints(f), "[b:not-ready]")
	})
}

func TestATolerationOutlastsARestartAndAChangeOfTaint(t *testing.T) {
	controllertest.RunNodes(t, withLongGracePeriod(50), func(f controllertest.NodeFixture) {
		f.AddNode("a", "")
		f.AddNode("b", "")
		f.AddPod("p", "nodeName: a")
		f.At(100)
		f.SetNodeReady(corev1.ConditionFalse, "a")
		f.At(200)
		f.SetNodeReady(corev1.ConditionUnknown, "a")
		f.At(340)
		f.Want("taints", noExecuteTaints(f), "[a:unreachable]")
		f.Restart()
		f.At(399.999)
		f.Want("deleted Pods", f.DeletedPods(), "[]")
		f.At(400)
		f.Want("deleted Pods", f.DeletedPods(), "[p]")
	})
}

func TestANodeThatCameBackUnseenKeepsItsPods(t *testing.T) {
	controllertest.RunNodes(t, withLongGracePeriod(50), func(f controllertest.NodeFixture) {
		f.AddNode("a", "")
		f.AddNode("b", "")
		f.AddPod("p", "nodeName: a")
		f.SetNodeReady(corev1.ConditionFalse, "a")
		f.At(100)
		f.StopControllers()
		f.SetNodeReady(corev1.ConditionTrue, "a")
		f.At(1000)
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "nodes") && time.Since(f.Start) < 1001*time.Second {
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		f.StartControllers()
		f.At(1010)
		f.Want("disrupted Pods", f.Pods(podstate.Disrupted), "[]")
		f.Want("taints", noExecuteTaints(f), "[]")
	})
}

func TestALaggingWatchOfLeasesMarksNoNodeUnknown(t *testing.T) {
	controllertest.RunWithClientGo(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		updates := c.CountWrites("update", "nodes/status")
		defer c.Lag("leases")()
		for range 12 { // the simulated nodes share the cache, and so cannot renew
			for _, name := range []string{"node-1", "node-2"} {
				clustertest.Edit(c, "kube-node-lease/"+name, renew)
			}
			c.Advance(10 * time.Second)
		}
		if updates() > 0 {
			t.Errorf("%d nodes were marked Unknown", updates())
		}
	})
}

func renew(lease *coordinationv1.Lease) { lease.Spec.RenewTime = new(metav1.NowMicro()) }
