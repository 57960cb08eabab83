package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// createPodAsking makes a Pod with requests and further fields of its spec. Its label "app" is its name up to a dash.
func createPodAsking(c *clustertest.API, name, requests string, spec ...string) {
	app, _, _ := strings.Cut(name, "-")
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %s}},
		spec: {containers: [{name: main, image: pause,
		resources: {requests: {%s}, limits: {%[3]s}}}], %s}}`, name, app, requests, strings.Join(spec, ", ")))
}

func createPodWith(c *clustertest.API, name string, spec ...string) {
	createPodAsking(c, name, "", spec...)
}

func awaitNode(c *clustertest.API, pod string) string {
	return clustertest.Await(c, pod, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }).Spec.NodeName
}

// awaitUnschedulable looks for part of the message, since the rest counts the nodes of other scenarios.
func awaitUnschedulable(c *clustertest.API, pod, reason string) *corev1.Pod {
	return clustertest.Await(c, pod, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable &&
				strings.Contains(condition.Message, reason)
		})
	})
}

// priority creates a PriorityClass, and returns the field by which a Pod asks for it.
func priority(t *testing.T, c *clustertest.API, value int, policy corev1.PreemptionPolicy) string {
	class := c.Create(fmt.Sprintf(
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAMESPACE-%d}, value: %[1]d,
			preemptionPolicy: %s}`, value, policy)).GetName()
	// Upstream's admission learns of the class a moment later, and nothing announces when.
	probe := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "probe"},
		Spec:       corev1.PodSpec{PriorityClassName: class, Containers: []corev1.Container{{Name: "main", Image: "pause"}}},
	}
	must(t, retry.OnError(wait.Backoff{Steps: 100, Duration: 100 * time.Millisecond}, apierrors.IsForbidden, func() error {
		_, err := c.Client.CoreV1().Pods(c.Namespace).Create(t.Context(), probe,
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}))
	return "priorityClassName: " + class
}

func podTerm(app, topologyKey string) string {
	return "{labelSelector: {matchLabels: {app: " + app + "}}, topologyKey: " + topologyKey + "}"
}

func mustHave(affinity, term string) string {
	return "affinity: {" + affinity + ": {requiredDuringSchedulingIgnoredDuringExecution: [" + term + "]}}"
}

func wouldLike(affinity, term string) string {
	return "affinity: {" + affinity + ": {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, " + term + "}]}}"
}

func podNames(c *clustertest.API) string {
	var names []string
	for _, pod := range clustertest.List[*corev1.Pod](c, "") {
		names = append(names, pod.Name)
	}
	return strings.Join(names, " ")
}

func TestSchedulerRespectsRequests(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := ownNode(c, "a")
		createPodAsking(c, "filler", "cpu: 3", onOwnNodes)
		expect(t, "event", c.AwaitEvent("filler", "Scheduled").Message, "Successfully assigned "+c.Namespace+"/filler to "+node)
		createPodAsking(c, "extra", "cpu: 2", onOwnNodes)
		awaitUnschedulable(c, "extra", " 1 Insufficient cpu, ")
		awaitUnschedulable(c, "extra", " 1 No preemption victims found for incoming pod, ")
		expect(t, "event type", c.AwaitEvent("extra", "FailedScheduling").Type, corev1.EventTypeWarning)
		c.Delete(clustertest.Get[*corev1.Pod](c, "filler"))
		expect(t, "node", awaitNode(c, "extra"), node)

		createPodAsking(c, "gpu", "example.com/gpu: 1", onOwnNodes)
		awaitUnschedulable(c, "gpu", "1 Insufficient example.com/gpu")
		clustertest.EditStatus(c, node, func(node *corev1.Node) {
			node.Status.Allocatable["example.com/gpu"] = resource.MustParse("1")
		})
		expect(t, "node", awaitNode(c, "gpu"), node)
	})
}

func TestSchedulerRespectsSelectorsTaintsAndGates(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		ownNode(c, "a")
		node := ownNode(c, "b")
		createPodWith(c, "foreign", "schedulerName: someone-else")
		createPodWith(c, "picky", "nodeSelector: {disk: $NAMESPACE}, schedulingGates: [{name: example.com/hold}]")
		clustertest.Holds(c, "", 2*time.Second, func(pods []*corev1.Pod) bool {
			return pods[0].Spec.NodeName == "" && pods[1].Status.Conditions[0].Reason == corev1.PodReasonSchedulingGated
		})
		clustertest.Edit(c, "picky", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil })
		awaitUnschedulable(c, "picky", "node(s) didn't match Pod's node affinity/selector")
		clustertest.Edit(c, node, func(node *corev1.Node) { node.Labels["disk"] = c.Namespace })
		awaitUnschedulable(c, "picky", "node(s) had untolerated taint")
		clustertest.Edit(c, "picky", func(pod *corev1.Pod) {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: "scenario", Value: c.Namespace})
		})
		expect(t, "node", awaitNode(c, "picky"), node)
		expect(t, "conditions of another scheduler's Pod", len(clustertest.Get[*corev1.Pod](c, "foreign").Status.Conditions), 0)
	})
}

func TestSchedulerRespectsHostPorts(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		ownNode(c, "a")
		listen := func(name, address, protocol string) {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s,
				containers: [{name: main, image: pause, ports: [{containerPort: 80, hostPort: 54321, hostIP: %s,
				protocol: %s}]}]}}`, name, onOwnNodes, address, protocol))
		}
		listen("first", "127.0.0.1", "TCP")
		listen("address", "127.0.0.2", "TCP")
		listen("protocol", "127.0.0.2", "UDP")
		clustertest.AwaitCount(c, "", 3, isReady)
		listen("everywhere", "0.0.0.0", "TCP")
		awaitUnschedulable(c, "everywhere", "1 node(s) didn't have free ports for the requested pod ports")
	})
}

func TestSchedulerRespectsPodAffinity(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		east, alsoEast, west := ownNode(c, "a", "side: east"), ownNode(c, "b", "side: east"), ownNode(c, "c", "side: west")
		createPodWith(c, "friend", onOwnNodes, mustHave("podAffinity", podTerm("db", "kubernetes.io/hostname")))
		awaitUnschedulable(c, "friend", "3 node(s) didn't match pod affinity rules")
		createPodWith(c, "db", "nodeName: "+alsoEast)
		expect(t, "the friend's node", awaitNode(c, "friend"), alsoEast)

		createPodWith(c, "loner", onOwnNodes, mustHave("podAntiAffinity", podTerm("db", "side")))
		expect(t, "the loner's node", awaitNode(c, "loner"), west)
		createPodWith(c, "db-2", onOwnNodes, mustHave("podAntiAffinity", podTerm("db", "kubernetes.io/hostname")))
		expect(t, "the second database's node", awaitNode(c, "db-2"), east)
		createPodWith(c, "db-3", onOwnNodes, mustHave("podAntiAffinity", podTerm("db", "kubernetes.io/hostname")))
		awaitUnschedulable(c, "db-3", "1 node(s) didn't satisfy existing pods anti-affinity rules")
		c.Delete(clustertest.Get[*corev1.Pod](c, "db-2"))
		expect(t, "the third database's node", awaitNode(c, "db-3"), east)
	})
}

func TestSchedulerWeighsPreferences(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		busy, idle := ownNode(c, "busy", "disk: ssd"), ownNode(c, "idle")
		createPodAsking(c, "db", "cpu: 2, memory: 4Gi", "nodeName: "+busy)
		createPodWith(c, "noisy", "nodeName: "+idle)
		clustertest.AwaitCount(c, "", 2, isReady)
		place := func(name, preference string) string {
			createPodWith(c, name, onOwnNodes, preference)
			return awaitNode(c, name)
		}
		expect(t, "no preference", place("plain", ""), idle)
		expect(t, "node affinity", place("fast",
			wouldLike("nodeAffinity", "preference: {matchExpressions: [{key: disk, operator: Exists}]}")), busy)
		expect(t, "Pod affinity",
			place("near", wouldLike("podAffinity", "podAffinityTerm: "+podTerm("db", "kubernetes.io/hostname"))), busy)
		expect(t, "Pod anti-affinity", place("far",
			wouldLike("podAntiAffinity", "podAffinityTerm: "+podTerm("noisy", "kubernetes.io/hostname"))), busy)
		expect(t, "another Pod's affinity", place("db-2", ""), busy)
		expect(t, "spread", place("plain-2", `topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname,
			whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: plain}}}]`), busy)
	})
}

func TestSchedulerSpreads(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		a, b, lone := ownNode(c, "a", "side: east"), ownNode(c, "b", "side: east"), ownNode(c, "c", "side: west")
		spread := func(app string, replicas int, constraint string) string {
			c.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: %[1]s},
				spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
				template: {metadata: {labels: {app: %[1]s}},
				spec: {containers: [{name: main, image: pause}], %[3]s, %s}}}}`, app, replicas, onOwnNodes, constraint))
			perNode := map[string]int{}
			for _, pod := range clustertest.AwaitCount(c, "app="+app, replicas, isReady) {
				perNode[pod.Spec.NodeName]++
			}
			return fmt.Sprint(perNode[a], perNode[b], perNode[lone])
		}
		const bySide = `topologySpreadConstraints: [{maxSkew: 1, topologyKey: side, whenUnsatisfiable: DoNotSchedule,
			labelSelector: {matchLabels: {app: sided}}, %s}]`
		expect(t, "by side", spread("sided", 4, fmt.Sprintf(bySide, "")), "1 1 2")
		expect(t, "by default", spread("plain", 3, ""), "1 1 1")
		createPodWith(c, "more", onOwnNodes, fmt.Sprintf(bySide, "minDomains: 3"))
		awaitUnschedulable(c, "more", "3 node(s) didn't match pod topology spread constraints")
	})
}

func TestPreemptionTakesTheLowestPod(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		a, b := ownNode(c, "a"), ownNode(c, "b")
		low, medium, high := priority(t, c, 1, corev1.PreemptLowerPriority),
			priority(t, c, 2, corev1.PreemptLowerPriority), priority(t, c, 3, corev1.PreemptLowerPriority)
		createPodAsking(c, "medium-1", "cpu: 4", medium, "nodeName: "+a)
		createPodAsking(c, "medium-2", "cpu: 2", medium, "nodeName: "+b)
		createPodAsking(c, "low", "cpu: 2", low, "nodeName: "+b)
		clustertest.AwaitCount(c, "", 3, isReady)
		clustertest.Edit(c, "low", func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"simulate.setpoint.dev/stop-delay": "1h"}
		})
		createPodAsking(c, "patient", "cpu: 4", priority(t, c, 4, corev1.PreemptNever), onOwnNodes)
		awaitUnschedulable(c, "patient", "preemption: not eligible due to preemptionPolicy=Never.")

		createPodAsking(c, "high", "cpu: 2", high, onOwnNodes)
		victim := clustertest.Await(c, "low", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		expect(t, "the victim is told why",
			slices.ContainsFunc(victim.Status.Conditions, func(condition corev1.PodCondition) bool {
				return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue &&
					condition.Reason == corev1.PodReasonPreemptionByScheduler &&
					condition.Message == "default-scheduler: preempting to accommodate a higher priority pod"
			}), true)
		preemptor := clustertest.Await(c, "high", func(pod *corev1.Pod) bool { return pod.Status.NominatedNodeName == b })
		expect(t, "event", c.AwaitEvent("low", "Preempted").Message,
			fmt.Sprintf("Preempted by pod %s on node %s", preemptor.UID, b))
		c.Delete(victim, *metav1.NewDeleteOptions(0))
		expect(t, "node", awaitNode(c, "high"), b)
		expect(t, "Pods", podNames(c), "high medium-1 medium-2 patient")
	})
}

func TestPreemptionSparesABudgetIfItCan(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		a, b := ownNode(c, "a"), ownNode(c, "b")
		createPodAsking(c, "guarded", "cpu: 4", "nodeName: "+a)
		createPodAsking(c, "exposed", "cpu: 4", "nodeName: "+b, priority(t, c, 1, corev1.PreemptLowerPriority))
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded},
			spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}`)
		clustertest.Await(c, "guarded", func(budget *policyv1.PodDisruptionBudget) bool {
			return budget.Status.CurrentHealthy == 1
		})
		high := priority(t, c, 2, corev1.PreemptLowerPriority)
		createPodAsking(c, "first", "cpu: 4", high, onOwnNodes)
		expect(t, "the first Pod's node", awaitNode(c, "first"), b)
		createPodAsking(c, "second", "cpu: 4", high, onOwnNodes)
		expect(t, "the second Pod's node", awaitNode(c, "second"), a)
	})
}

func TestNominationKeepsRoomUntilThePreemptorIsDeleted(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := ownNode(c, "a")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: slow,
			annotations: {simulate.setpoint.dev/stop-delay: 1h}}, spec: {nodeName: ` + node + `,
			terminationGracePeriodSeconds: 3600, containers: [{name: main, image: pause, resources: {requests: {cpu: 2}}}]}}`)
		slow := clustertest.Await(c, "slow", isReady)
		defer c.Delete(slow, *metav1.NewDeleteOptions(0))
		createPodAsking(c, "critical", "cpu: 4", "priorityClassName: system-cluster-critical", onOwnNodes)
		clustertest.Await(c, "slow", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		critical := clustertest.Await(c, "critical", func(pod *corev1.Pod) bool { return pod.Status.NominatedNodeName == node })

		createPodAsking(c, "small", "cpu: 1", onOwnNodes)
		awaitUnschedulable(c, "small", "1 Insufficient cpu")
		c.Delete(critical)
		expect(t, "node", awaitNode(c, "small"), node)
	})
}
