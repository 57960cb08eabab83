package scheduler_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// createPod makes a Pod that requests so many CPUs, with further fields of its spec.
func createPod(c *clustertest.Cluster, name string, cpus int, spec ...string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: web}},
		spec: {schedulerName: default-scheduler,
  containers: [{name: web, image: nginx, resources: {requests: {cpu: %d}}}], %s}}`, name, cpus, strings.Join(spec, ", ")))
}

// alone leaves out the node lifecycle controller, which would taint the nodes for their missing heartbeats.
var schedulerOnly = clustertest.Options{Controllers: []string{"scheduler", "persistentvolume-binder", "serviceaccount"}}

// createNode makes a node without a kubelet, so that a deleted Pod stays terminating until deletePod.
func createNode(c *clustertest.Cluster, name string, cpus int) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %[1]s, labels: {host: %[1]s}},
  status: {allocatable: {cpu: %d, pods: 110}}}`, name, cpus))
	clustertest.Edit(c, name, func(node *corev1.Node) { node.Spec.Taints = nil })
}

func deletePod(c *clustertest.Cluster, name string) {
	c.Delete(clustertest.Get[*corev1.Pod](c, name), *metav1.NewDeleteOptions(0))
}

// expect settles, and then checks a Pod's node or else its reason for having none, up to the part about preemption.
func expect(t *testing.T, c *clustertest.Cluster, name, want string) {
	t.Helper()
	c.Settle()
	pod := clustertest.Get[*corev1.Pod](c, name)
	got := pod.Spec.NodeName
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			whyNot, _, _ := strings.Cut(condition.Message, " preemption: ")
			got += whyNot
		}
	}
	if got != want {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

const noCPU = "0/1 nodes are available: 1 Insufficient cpu."

func TestAPodWaitsQuietlyUntilThereIsRoom(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "first", 20)
		expect(t, c, "first", "node-1")
		createPod(c, "second", 20)
		expect(t, c, "second", noCPU)

		writes := c.CountWrites("update", "pods/status")
		clustertest.EditStatus(c, "node-1", func(n *corev1.Node) {
			n.Status.Conditions[0].LastHeartbeatTime.Time = time.Now().Add(time.Second)
		})
		c.Advance(time.Minute)
		c.StopControllers()
		c.StartControllers()
		expect(t, c, "second", noCPU)
		if writes() != 0 {
			t.Errorf("%d status writes while nothing changed", writes())
		}

		c.Delete(clustertest.Get[*corev1.Pod](c, "first"))
		expect(t, c, "second", "node-1")
		for _, want := range []string{
			"FailedScheduling: " + noCPU + " preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.",
			"Scheduled: Successfully assigned default/second to node-1",
		} {
			if events := c.Events("second"); !slices.Contains(events, want) {
				t.Errorf("events %q lack %q", events, want)
			}
		}
	})
}

func TestTheOnlyNodeIsRemovedAndComesBack(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "only", 4)
		createPod(c, "resident", 2)
		expect(t, c, "resident", "only")

		c.Delete(clustertest.Get[*corev1.Node](c, "only"))
		c.Settle()
		createPod(c, "big", 3)
		createPod(c, "small", 2)
		expect(t, c, "small", "no nodes available to schedule pods")

		createNode(c, "only", 4)
		expect(t, c, "small", "only")
		expect(t, c, "big", noCPU)
	})
}

func TestAPodIsRetriedOnEachChangeThatHelps(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		editNode := func(edit func(*corev1.Node)) { clustertest.Edit(c, "a", edit) }
		editNode(func(n *corev1.Node) {
			n.Spec.Unschedulable, n.Spec.Taints = true, []corev1.Taint{
				{Key: "team", Value: "x", Effect: corev1.TaintEffectNoSchedule},
			}
		})
		createPod(c, "web", 1, "nodeSelector: {disk: ssd}", "schedulingGates: [{name: example.com/hold}]")
		createPod(c, "task", 1, "nodeName: a")
		expect(t, c, "web", "")

		clustertest.Edit(c, "web", func(p *corev1.Pod) { p.Spec.SchedulingGates = nil })
		expect(t, c, "web", "0/1 nodes are available: 1 node(s) were unschedulable.")
		editNode(func(n *corev1.Node) { n.Spec.Unschedulable = false })
		expect(t, c, "web", "0/1 nodes are available: 1 node(s) had untolerated taint(s).")
		clustertest.Edit(c, "web", func(p *corev1.Pod) {
			p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{
				Key: "team", Operator: corev1.TolerationOpExists,
			})
		})
		expect(t, c, "web", "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector.")
		editNode(func(n *corev1.Node) { n.Labels["disk"] = "ssd" })
		expect(t, c, "web", noCPU)
		clustertest.EditStatus(c, "task", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })
		expect(t, c, "web", "a")
	})
}

func TestAnInfeasibleResizeTakesNoRoom(t *testing.T) {
	older := schedulerOnly
	older.Features = features.MustNew("1.35") // later, admission refuses such a resize
	clustertest.Run(t, older, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 4)
		createPod(c, "resident", 1)
		expect(t, c, "resident", "a")
		clustertest.EditStatus(c, "resident", func(p *corev1.Pod) {
			size := p.Spec.Containers[0].Resources
			p.Status.ContainerStatuses = []corev1.ContainerStatus{
				{Name: "web", Resources: &size, AllocatedResources: size.Requests},
			}
		})
		if _, err := clustertest.TryEdit(c, "resident", "resize", func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("100")
		}); err != nil {
			t.Fatal(err)
		}
		createPod(c, "web", 1)
		expect(t, c, "web", noCPU)

		clustertest.EditStatus(c, "resident", func(p *corev1.Pod) {
			p.Status.Conditions = append(p.Status.Conditions,
				corev1.PodCondition{
					Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonInfeasible,
				})
		})
		expect(t, c, "web", "a")
	})
}

func TestHigherPriorityGoesFirstAndOtherSchedulersPodsAreLeft(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: foreign},
			spec: {schedulerName: other, containers: [{name: web, image: nginx}]}}`)
		createPod(c, "early", 1)
		c.Advance(time.Second)
		createPod(c, "urgent", 1, "priorityClassName: system-cluster-critical")
		c.Settle()
		createNode(c, "a", 1)
		expect(t, c, "urgent", "a")
		expect(t, c, "early", noCPU)
		expect(t, c, "foreign", "")
	})
}

func TestALaggingWatchOvercommitsNothing(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		for _, name := range []string{"p1", "p2", "p3"} {
			createPod(c, name, 1)
		}
		c.Settle()
		release, bindings := c.Lag("pods"), c.CountWrites("create", "pods/binding")
		createNode(c, "a", 2)
		c.Advance(10 * time.Minute)
		clustertest.Edit(c, "a", func(n *corev1.Node) { n.Labels["look"] = "again" })
		c.Settle()
		release()
		expect(t, c, "p3", noCPU)
		if bindings() != 2 {
			t.Errorf("%d bindings for 2 places", bindings())
		}
	})
}

func TestALostBindingKeepsItsRoom(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "pods/binding") && r.Name == "lost" {
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		createPod(c, "lost", 1)
		c.Settle()
		c.Create(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: patient}, value: 10,
			preemptionPolicy: Never}`)
		createPod(c, "rival", 1, "priorityClassName: patient")
		c.Advance(time.Minute)
		expect(t, c, "rival", noCPU)

		stop()
		c.Advance(10 * time.Second)
		expect(t, c, "lost", "a")
		deletePod(c, "lost")
		expect(t, c, "rival", "a")
	})
}

func TestARefusedBindingGivesUpItsRoom(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "pods/binding") && r.Name == "refused" {
				return faults.Refuse(apierrors.NewBadRequest("not this one"))
			}
			return r.Send()
		})
		createPod(c, "refused", 1)
		c.Settle()
		createPod(c, "rival", 1)
		c.Advance(10 * time.Second)
		expect(t, c, "rival", "a")
		expect(t, c, "refused", noCPU)
		if events := c.Events("refused"); !slices.Contains(events, "FailedScheduling: Binding rejected: not this one") {
			t.Errorf("events %q do not report the refusal", events)
		}
	})
}

func TestAFailedReportIsRepeated(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		stop := c.Intercept(func(faults.Request) (*http.Response, error) { return nil, faults.ErrLost })
		createPod(c, "big", 2)
		expect(t, c, "big", "")
		stop()
		c.Advance(10 * time.Second)
		expect(t, c, "big", noCPU)
	})
}

func TestAPodIsRetriedWhenPodsInItsAffinityTermsChange(t *testing.T) {
	const rule = `affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host,
		labelSelector: {matchLabels: {app: %s}}}]}}`
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 8)
		createPod(c, "loner", 1, fmt.Sprintf(rule, "podAntiAffinity", "web"))
		expect(t, c, "loner", "a")
		createPod(c, "plain", 1)
		expect(t, c, "plain", "0/1 nodes are available: 1 node(s) didn't satisfy existing pods anti-affinity rules.")
		deletePod(c, "loner")
		expect(t, c, "plain", "a")

		createPod(c, "follower", 1, fmt.Sprintf(rule, "podAffinity", "db"))
		expect(t, c, "follower", "0/1 nodes are available: 1 node(s) didn't match pod affinity rules.")
		clustertest.Edit(c, "plain", func(p *corev1.Pod) { p.Labels["app"] = "db" })
		expect(t, c, "follower", "a")
	})
}

func TestAWorkloadIsSpreadOverTheNodes(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 3}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "heavy", 20, "nodeName: node-2")
		c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: api},
			spec: {replicas: 9, selector: {matchLabels: {app: api}},
  template: {metadata: {labels: {app: api}}, spec: {containers: [{name: api, image: nginx}]}}}}`)
		c.Settle()
		perNode := map[string]int{}
		for _, pod := range clustertest.List[*corev1.Pod](c, "app=api") {
			perNode[pod.Spec.NodeName]++
		}
		if got := fmt.Sprint(perNode); got != "map[node-1:3 node-2:3 node-3:3]" {
			t.Errorf("Pods per node: %s", got)
		}
	})
}
