package scenarios_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// podOnNode runs a Pod, with more of its spec in flow style.
func podOnNode(c *clustertest.API, name, node, spec string) {
	c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {role: ` + name + `}},
		spec: {nodeName: ` + node + `, containers: [{name: c, image: i}], ` + spec + `}}`)
	clustertest.Await(c, name, isReady)
}

// lastState holds a Pod by a finalizer. The returned function waits for the Pod to end, removes the finalizer, and
// returns the Pod's last state.
func lastState(c *clustertest.API, name string) func() *corev1.Pod {
	clustertest.Edit(c, name, func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/hold"} })
	return func() *corev1.Pod {
		pod := clustertest.Await(c, name, func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && podstate.Finished(pod)
		})
		clustertest.Edit(c, name, func(pod *corev1.Pod) { pod.Finalizers = nil })
		clustertest.AwaitGone[*corev1.Pod](c, name)
		return pod
	}
}

func disruptionOf(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			return condition.Reason + ": " + condition.Message
		}
	}
	return ""
}

// awaitNodeTaints waits for taints such as "not-ready:NoSchedule", in alphabetical order, beside the scenario's own.
func awaitNodeTaints(c *clustertest.API, node string, want ...string) *corev1.Node {
	return clustertest.Await(c, node, func(node *corev1.Node) bool {
		var taints []string
		for _, taint := range node.Spec.Taints {
			if taint.Key != "scenario" {
				taints = append(taints, strings.TrimPrefix(taint.ToString(), "node.kubernetes.io/"))
			}
		}
		slices.Sort(taints)
		return slices.Equal(taints, want)
	})
}

func setNodeCondition(c *clustertest.API, node string, about corev1.NodeConditionType, status corev1.ConditionStatus) {
	clustertest.EditStatus(c, node, func(node *corev1.Node) {
		for i := range node.Status.Conditions {
			if condition := &node.Status.Conditions[i]; condition.Type == about {
				condition.Status, condition.LastTransitionTime = status, metav1.Now()
			}
		}
	})
}

func addNodeTaint(c *clustertest.API, node, key string) {
	clustertest.Edit(c, node, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute})
	})
}

func silenceNode(c *clustertest.API, node string, silent bool) {
	clustertest.Edit(c, node, func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", fmt.Sprint(silent))
	})
}

// inOwnZone keeps other scenarios' nodes from using up the eviction rate, or from making the zone unhealthy.
const inOwnZone = "topology.kubernetes.io/zone: $NAMESPACE"

func TestNodeTaintsFollowItsState(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		node := ownNode(c, "a", inOwnZone)
		setNodeCondition(c, node, corev1.NodeMemoryPressure, corev1.ConditionTrue)
		clustertest.Edit(c, node, func(node *corev1.Node) { node.Spec.Unschedulable = true })
		awaitNodeTaints(c, node, "memory-pressure:NoSchedule", "unschedulable:NoSchedule")
		setNodeCondition(c, node, corev1.NodeMemoryPressure, corev1.ConditionFalse)
		clustertest.Edit(c, node, func(node *corev1.Node) { node.Spec.Unschedulable = false })
		setNodeCondition(c, node, corev1.NodeReady, corev1.ConditionFalse)
		awaitNodeTaints(c, node, "not-ready:NoExecute", "not-ready:NoSchedule")
		setNodeCondition(c, node, corev1.NodeReady, corev1.ConditionTrue)
		awaitNodeTaints(c, node)
	})
}

func TestNodeGetsBetaLabelsAndARangeOfItsOwn(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		var ranges []netip.Prefix
		for _, name := range []string{
			ownNode(c, "a", "kubernetes.io/os: linux", "beta.kubernetes.io/os: plan9"), ownNode(c, "b"),
		} {
			node := clustertest.Await(c, name, func(node *corev1.Node) bool {
				return node.Spec.PodCIDR != "" && node.Labels["beta.kubernetes.io/os"] == "linux" &&
					node.Labels["beta.kubernetes.io/arch"] == node.Labels[corev1.LabelArchStable]
			})
			ranges = append(ranges, netip.MustParsePrefix(node.Spec.PodCIDR))
		}
		expect(t, "prefix length", ranges[0].Bits(), 24)
		expect(t, "the ranges overlap", ranges[0].Overlaps(ranges[1]), false)
	})
}

func TestNodeThatFallsSilentLosesItsPods(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := ownNode(c, "a", inOwnZone)
		c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
			template: {metadata: {labels: {app: web}},
			spec: {containers: [{name: c, image: i}], nodeSelector: {scenario: $NAMESPACE},
				tolerations: [{key: scenario, value: $NAMESPACE}, {key: node.kubernetes.io/unreachable,
			operator: Exists, effect: NoExecute, tolerationSeconds: 2}]}}}}`)
		pod := clustertest.AwaitCount(c, "app=web", 1, isReady)[0].Name
		silenceNode(c, node, true)
		ownNode(c, "b", inOwnZone)

		for _, condition := range awaitNodeTaints(c, node, "unreachable:NoExecute",
			"unreachable:NoSchedule").Status.Conditions {
			expect(t, string(condition.Type), fmt.Sprint(condition.Status, " ", condition.Reason, ": ", condition.Message),
				"Unknown NodeStatusUnknown: Kubelet stopped posting node status.")
		}
		event := c.AwaitEvent(node, "NodeNotReady")
		expect(t, "the node's event", event.Source.Component+": "+event.Message,
			"node-controller: Node "+node+" status is now: NodeNotReady")
		expect(t, "the Pod's event", c.AwaitEvent(pod, "NodeNotReady").Message, "Node is not ready")
		clustertest.Await(c, pod, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil && !podstate.Ready(pod) })
		clustertest.Await(c, "web", func(rs *appsv1.ReplicaSet) bool { return rs.Status.ReadyReplicas == 1 })

		addNodeTaint(c, node, corev1.TaintNodeOutOfService)
		clustertest.AwaitGone[*corev1.Pod](c, pod)
	})
}

func TestTaintEvictsByToleration(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := ownNode(c, "a")
		podOnNode(c, "intolerant", node, "")
		podOnNode(c, "brief", node,
			"tolerations: [{key: example.com/evict, operator: Exists, effect: NoExecute, tolerationSeconds: 10}]")
		podOnNode(c, "tolerant", node, "tolerations: [{key: example.com/evict, operator: Exists}]")
		ending := lastState(c, "intolerant")
		tainted := time.Now()
		addNodeTaint(c, node, "example.com/evict")

		expect(t, "condition", disruptionOf(ending()), "DeletionByTaintManager: Taint manager: deleting due to NoExecute taint")
		event := c.AwaitEvent("intolerant", "TaintManagerEviction")
		expect(t, "event", event.Source.Component+": "+event.Message,
			"taint-eviction-controller: Marking for deletion Pod "+c.Namespace+"/intolerant")
		clustertest.AwaitGone[*corev1.Pod](c, "brief")
		expect(t, "the toleration was used up", time.Since(tainted) >= 10*time.Second, true)
		expect(t, "the tolerant Pod runs", isReady(clustertest.Get[*corev1.Pod](c, "tolerant")), true)
	})
}

func TestTaintThatGoesCancelsTheEviction(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := ownNode(c, "a")
		podOnNode(c, "intolerant", node, "")
		podOnNode(c, "spared", node,
			"tolerations: [{key: example.com/evict, operator: Exists, effect: NoExecute, tolerationSeconds: 20}]")
		addNodeTaint(c, node, "example.com/evict")
		clustertest.AwaitGone[*corev1.Pod](c, "intolerant")
		clustertest.Edit(c, node, func(node *corev1.Node) { node.Spec.Taints = node.Spec.Taints[:1] })
		expect(t, "event", c.AwaitEvent("spared", "TaintManagerEviction").Message,
			"Cancelling deletion of Pod "+c.Namespace+"/spared")
		clustertest.Holds(c, "role=spared", 22*time.Second, func(pods []*corev1.Pod) bool {
			return len(pods) == 1 && isReady(pods[0])
		})
	})
}

func TestPodOfAMissingNodeIsCollected(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: orphan},
			spec: {nodeName: $NAMESPACE-missing, containers: [{name: c, image: i}]}}`)
		pod := lastState(c, "orphan")()
		expect(t, "phase", pod.Status.Phase, corev1.PodFailed)
		expect(t, "condition", disruptionOf(pod), "DeletionByPodGC: PodGC: node no longer exists")
	})
}

func TestPodDeletedBeforeItHadANodeFails(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		unscheduled := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: unscheduled},
			spec: {schedulerName: nobody, containers: [{name: c, image: i}]}}`)
		ending := lastState(c, "unscheduled")
		c.Delete(unscheduled)
		pod := ending()
		expect(t, "phase", pod.Status.Phase, corev1.PodFailed)
		expect(t, "condition", disruptionOf(pod), "")
	})
}
