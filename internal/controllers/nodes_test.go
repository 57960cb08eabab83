package controllers_test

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
)

// A fleet is a cluster in which the test plays the kubelets, and tells the time from its start.
type fleet struct {
	*clustertest.Cluster
	t     *testing.T
	start time.Time
}

func onFleet(t *testing.T, opts clustertest.Options, test func(f fleet)) {
	t.Helper()
	onFleetWith(t, clustertest.Embedded, opts, test)
}

func onFleetWith(t *testing.T, feed clustertest.Feed, opts clustertest.Options, test func(f fleet)) {
	t.Helper()
	clustertest.RunWith(t, feed, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		start := time.Now().Truncate(time.Second).Add(time.Second)
		c.Advance(time.Until(start))
		test(fleet{c, t, start})
	})
}

func fleetRunning(controllers ...string) clustertest.Options {
	return clustertest.Options{Controllers: append(controllers, "serviceaccount")}
}

// patientFleet believes conditions for an hour, which spares a test the heartbeats.
func patientFleet(largeZone int) clustertest.Options {
	o := nodelifecycle.DefaultOptions()
	o.LargeZoneThreshold = largeZone
	opts := fleetRunning("taint-eviction-controller")
	o.GracePeriod = time.Hour
	opts.Extra = nodelifecycle.Runners(o)
	return opts
}

func (f fleet) at(second float64) {
	f.Advance(time.Until(f.start.Add(time.Duration(second * float64(time.Second)))))
}

func (f fleet) want(what string, got, want any) {
	f.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.t.Errorf("after %v, %s: got %v, want %v", time.Since(f.start), what, got, want)
	}
}

func (f fleet) restart() {
	f.StopControllers()
	f.StartControllers()
}

func (f fleet) addNode(name, labels string) {
	f.Create(`{apiVersion: v1, kind: Node, metadata: {name: ` + name + `, labels: {` + labels + `}}, status: {conditions: [{type: Ready, status: "True"}]}}`)
}

func (f fleet) node(name string) *corev1.Node { return clustertest.Get[*corev1.Node](f, name) }

func (f fleet) report(status corev1.ConditionStatus, nodes ...string) {
	for _, name := range nodes {
		clustertest.EditStatus(f, name, func(node *corev1.Node) {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.Now(), LastHeartbeatTime: metav1.Now()}}
		})
	}
}

func (f fleet) readiness(name string) string {
	for _, condition := range f.node(name).Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return strings.TrimSpace(string(condition.Status) + " " + condition.Reason)
		}
	}
	return ""
}

// evicting lists the NoExecute taints, as in "a:not-ready".
func (f fleet) evicting() (taints []string) {
	for _, node := range clustertest.List[*corev1.Node](f, "") {
		for _, taint := range node.Spec.Taints {
			if taint.Effect == corev1.TaintEffectNoExecute {
				taints = append(taints, node.Name+":"+strings.TrimPrefix(taint.Key, "node.kubernetes.io/"))
			}
		}
	}
	return taints
}

func (f fleet) addPod(name, spec string) {
	f.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `}, spec: {containers: [{name: c, image: i}], ` + spec + `}}`)
	f.setPodReady(name)
}

func (f fleet) setPodReady(name string) {
	clustertest.EditStatus(f, name, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	})
}

func (f fleet) pods(such func(*corev1.Pod) bool) (names []string) {
	for _, pod := range clustertest.List[*corev1.Pod](f, "") {
		if such(pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

func (f fleet) deletedPods() []string {
	return f.pods(func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

func (f fleet) silence(silent bool, nodes ...string) {
	for _, name := range nodes {
		clustertest.Edit(f, name, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", fmt.Sprint(silent))
		})
	}
}

const sixReplicas = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 6, selector: {matchLabels: {app: web}},
	template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}`

func TestASilentNodesPodsReappearAfterTheGracePeriodAndTheToleration(t *testing.T) {
	for _, feed := range []clustertest.Feed{clustertest.Embedded, clustertest.ClientGo} {
		onFleetWith(t, feed, clustertest.Options{Nodes: 3}, func(f fleet) {
			f.Create(sixReplicas)
			f.at(15)
			f.silence(true, "node-1")
			f.start = clustertest.Get[*coordinationv1.Lease](f, "kube-node-lease/node-1").Spec.RenewTime.Time
			stranded := f.pods(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "node-1" })
			f.want("Pods on the node", len(stranded), 2)
			unready := func(pod *corev1.Pod) bool { return !podstate.Ready(pod) }

			f.at(49.999)
			f.want("the node", f.readiness("node-1"), "True KubeletReady")
			f.at(51.1)
			f.want("the node", f.readiness("node-1"), "Unknown NodeStatusUnknown")
			f.want("taints", f.evicting(), "[node-1:unreachable]")
			f.want("unready Pods", f.pods(unready), stranded)
			f.at(349.999)
			f.want("Pods", len(clustertest.List[*corev1.Pod](f, "")), 6)
			f.want("deleted Pods", f.deletedPods(), "[]")
			f.at(351.1)
			f.want("deleted Pods", f.deletedPods(), stranded)
			f.want("disrupted Pods", f.pods(podstate.Disrupted), stranded)
			f.want("available", clustertest.Get[*appsv1.Deployment](f, "web").Status.AvailableReplicas, 6)
			f.want("the node's events", f.Events("node-1"), "[NodeNotReady: Node node-1 status is now: NodeNotReady]")

			f.silence(false, "node-1")
			f.Settle()
			f.want("taints", f.node("node-1").Spec.Taints, "[]")
			f.want("Pods", len(clustertest.List[*corev1.Pod](f, "")), 6)
		})
	}
}

func TestNothingIsEvictedWhenEveryNodeFallsSilent(t *testing.T) {
	onFleet(t, clustertest.Options{Nodes: 3}, func(f fleet) {
		f.Create(sixReplicas)
		f.at(5)
		f.silence(true, "node-1")
		f.at(25)
		f.silence(true, "node-2", "node-3")
		f.at(60)
		f.want("taints while some nodes seem up", f.evicting(), "[node-1:unreachable]")
		f.at(3600)
		f.want("taints", f.evicting(), "[]")
		f.want("deleted Pods", f.deletedPods(), "[]")

		f.silence(false, "node-1")
		f.at(3649)
		f.want("taints while the others may follow", f.evicting(), "[]")
		f.at(3661)
		f.want("taints", f.evicting(), "[node-2:unreachable node-3:unreachable]")
	})
}

func TestAHeartbeatCountsWhenItIsSeen(t *testing.T) {
	onFleet(t, fleetRunning("nodelifecycle"), func(f fleet) {
		skews := map[string]time.Duration{"ahead": time.Hour, "behind": -time.Hour}
		for name := range skews {
			f.addNode(name, "")
			f.Create(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: ` + name + `, namespace: kube-node-lease}}`)
		}
		f.addNode("leaseless", "")
		for _, second := range []float64{40, 80} {
			f.at(second)
			f.report(corev1.ConditionTrue, "leaseless")
			for name, skew := range skews {
				clustertest.Edit(f, "kube-node-lease/"+name, func(lease *coordinationv1.Lease) {
					lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(skew)))
				})
			}
		}
		f.at(100) // neither of these is a heartbeat
		f.Delete(clustertest.Get[*coordinationv1.Lease](f, "kube-node-lease/behind"))
		clustertest.Edit(f, "ahead", func(node *corev1.Node) { node.Spec.Unschedulable = true })
		all := func() []string {
			return []string{f.readiness("ahead"), f.readiness("behind"), f.readiness("leaseless")}
		}
		f.at(129.999)
		f.want("the nodes", all(), "[True True True]")
		f.at(130)
		f.want("the nodes", all(), slices.Repeat([]string{"Unknown NodeStatusUnknown"}, 3))
	})
}

func TestAnOutageOfTheControllersCondemnsNoNode(t *testing.T) {
	onFleet(t, fleetRunning("nodelifecycle"), func(f fleet) {
		f.addNode("a", "")
		f.at(30)
		f.StopControllers()
		f.at(1000)
		f.StartControllers()
		f.at(1049.999)
		f.want("the node", f.readiness("a"), "True")
		f.at(1050)
		f.want("the node", f.readiness("a"), "Unknown NodeStatusUnknown")
	})
}

func TestANewNodeHasAMinuteToPostItsStatus(t *testing.T) {
	onFleet(t, fleetRunning("nodelifecycle"), func(f fleet) {
		f.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}}`)
		f.at(59.999)
		f.want("the node", f.readiness("a"), "")
		f.at(60)
		f.want("the node", f.readiness("a"), "Unknown NodeStatusNeverUpdated")
		f.want("conditions", len(f.node("a").Status.Conditions), 4)
	})
}

func TestEveryPodOfANodeThatIsDownEndsNotReady(t *testing.T) {
	onFleet(t, fleetRunning("nodelifecycle"), func(f fleet) {
		f.addNode("a", "")
		for _, name := range []string{"p", "q", "r"} {
			f.addPod(name, "nodeName: a")
		}
		mend := f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "pods/status") && r.Name == "q" {
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		f.report(corev1.ConditionFalse, "a")
		f.at(1)
		f.want("ready Pods, half-way", f.pods(podstate.Ready), "[q]")
		f.StopControllers()
		mend()
		f.StartControllers()
		f.at(2)
		f.want("ready Pods", f.pods(podstate.Ready), "[]")

		f.setPodReady("p")
		f.at(50)
		f.want("ready by a live kubelet's word", f.pods(podstate.Ready), "[p]")
		f.at(52)
		f.want("ready Pods of a silent node", f.pods(podstate.Ready), "[]")
		f.setPodReady("p")
		f.at(57)
		f.want("ready Pods after a relapse", f.pods(podstate.Ready), "[]")
	})
}

func TestZonesAreTaintedAtTheirOwnPace(t *testing.T) {
	for name, test := range map[string]struct {
		up, down  int
		downLabel string
		tainted   [4]int // at once, after 9 s, after 10 s and after 100 s
	}{
		"healthy":              {up: 4, down: 4, tainted: [4]int{1, 1, 2, 4}},
		"two of three":         {up: 1, down: 2, tainted: [4]int{1, 1, 2, 2}},
		"unhealthy and small":  {up: 2, down: 3},
		"unhealthy and large":  {up: 4, down: 5, tainted: [4]int{1, 1, 1, 2}},
		"down altogether":      {down: 3, tainted: [4]int{1, 1, 2, 3}},
		"excluded from counts": {up: 2, down: 3, downLabel: `, node.kubernetes.io/exclude-disruption: ""`, tainted: [4]int{1, 1, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			onFleet(t, patientFleet(8), func(f fleet) {
				f.StopControllers()
				f.addNode("other-up", "topology.kubernetes.io/zone: other")
				f.addNode("other-down", "topology.kubernetes.io/zone: other")
				f.report(corev1.ConditionFalse, "other-down")
				for i := range test.up {
					f.addNode(fmt.Sprint("up", i), "topology.kubernetes.io/zone: z")
				}
				for i := range test.down {
					f.addNode(fmt.Sprint("down", i), "topology.kubernetes.io/zone: z"+test.downLabel)
					f.report(corev1.ConditionFalse, fmt.Sprint("down", i))
				}
				for i, second := range []float64{0.5, 9.5, 10.5, 100.5} {
					f.restart() // which must not quicken the pace
					f.at(second)
					f.want("tainted nodes, with the other zone's", len(f.evicting()), test.tainted[i]+1)
				}
			})
		})
	}
}

func TestANodeThatCannotBeTaintedHoldsUpNoOther(t *testing.T) {
	onFleet(t, patientFleet(50), func(f fleet) {
		for _, name := range []string{"a", "b", "c"} {
			f.addNode(name, "")
		}
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "nodes") && r.Name == "a" {
				return faults.Refuse(apierrors.NewConflict(corev1.Resource("nodes"), "a", errors.New("always")))
			}
			return r.Send()
		})
		f.report(corev1.ConditionFalse, "a", "b")
		f.at(30)
		f.want("taints", f.evicting(), "[b:not-ready]")
	})
}

func TestATolerationOutlastsARestartAndAChangeOfTaint(t *testing.T) {
	onFleet(t, patientFleet(50), func(f fleet) {
		f.addNode("a", "")
		f.addNode("b", "")
		f.addPod("p", "nodeName: a")
		f.at(100)
		f.report(corev1.ConditionFalse, "a")
		f.at(200)
		f.report(corev1.ConditionUnknown, "a")
		f.at(340)
		f.want("taints", f.evicting(), "[a:unreachable]")
		f.restart()
		f.at(399.999)
		f.want("deleted Pods", f.deletedPods(), "[]")
		f.at(400)
		f.want("deleted Pods", f.deletedPods(), "[p]")
	})
}

func TestANodeThatCameBackUnseenKeepsItsPods(t *testing.T) {
	onFleet(t, patientFleet(50), func(f fleet) {
		f.addNode("a", "")
		f.addNode("b", "")
		f.addPod("p", "nodeName: a")
		f.report(corev1.ConditionFalse, "a")
		f.at(100)
		f.StopControllers()
		f.report(corev1.ConditionTrue, "a")
		f.at(1000)
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "nodes") && time.Since(f.start) < 1001*time.Second {
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		f.StartControllers()
		f.at(1010)
		f.want("disrupted Pods", f.pods(podstate.Disrupted), "[]")
		f.want("taints", f.evicting(), "[]")
	})
}

func TestEachPodStaysAsLongAsItTolerates(t *testing.T) {
	onFleet(t, fleetRunning("taint-eviction-controller"), func(f fleet) {
		tolerating := func(name, tolerations string) { f.addPod(name, "nodeName: a, tolerations: ["+tolerations+"]") }
		limit := func(key string, seconds int64) string {
			return fmt.Sprintf("{key: %q, operator: Exists, effect: NoExecute, tolerationSeconds: %d}", key, seconds)
		}
		f.addNode("a", "")
		tolerating("always", "{operator: Exists}")
		tolerating("for-ages", limit("", 1<<62))
		tolerating("half", limit("x", 100))
		tolerating("negative", limit("", -1))
		tolerating("shortest", limit("x", 100)+", "+limit("y", 20))
		tolerating("spared", limit("", 100))
		f.at(10)
		clustertest.Edit(f, "a", func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: "x", Effect: "NoExecute", TimeAdded: new(metav1.Now())}, {Key: "y", Effect: "NoExecute"}}
		})
		f.at(20)
		tolerating("late", limit("", 20))
		f.at(29.999)
		f.want("deleted Pods", f.deletedPods(), "[half negative]")
		f.at(30)
		f.want("deleted Pods", f.deletedPods(), "[half negative shortest]")
		f.at(40)
		clustertest.Edit(f, "a", func(node *corev1.Node) { node.Spec.Taints = nil })
		f.at(200)
		f.want("deleted Pods", f.deletedPods(), "[half late negative shortest]")
		f.want("events", f.Events("late"), "[TaintManagerEviction: Marking for deletion Pod default/late]")
		f.want("events", f.Events("spared"), "[TaintManagerEviction: Cancelling deletion of Pod default/spared]")
	})
}
