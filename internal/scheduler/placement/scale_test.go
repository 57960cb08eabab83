package placement_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// threeZones has nodes whose names sort by zone, as a cloud's do.
func threeZones(tb testing.TB, nodes int) *placement.Cluster {
	c := placement.NewCluster()
	template := parse[corev1.Node](tb, `{status: {allocatable: {cpu: 32, memory: 128Gi, pods: 110}}}`)
	for i := range nodes {
		node := *template
		node.Name = nodeName(i)
		node.Labels = map[string]string{"host": node.Name, corev1.LabelTopologyZone: node.Name[:1]}
		c.SetNode(&node)
	}
	return c
}

func nodeName(i int) string { return fmt.Sprintf("%c-%d", 'a'+i%3, i) }

// replicasOf returns a maker of a controller's Pods.
func replicasOf(tb testing.TB, app, spec string) func(i int) *placement.Pod {
	template := parse[corev1.Pod](tb, "{spec: {"+spec+"}}")
	return func(i int) *placement.Pod {
		pod := *template
		pod.ObjectMeta = metav1.ObjectMeta{
			Namespace: "default", UID: types.UID(fmt.Sprint(app, "-", i)), Labels: map[string]string{"app": app},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", UID: types.UID(app), Controller: new(true)}},
		}
		return placement.NewPod(&pod)
	}
}

func TestReplicasReachEveryZoneOfALargeCluster(t *testing.T) {
	c, replica := threeZones(t, 900), replicasOf(t, "web", "")
	perZone := map[string]int{}
	for i := range 6 {
		node := c.Choose(replica(i), "").Node
		c.Place(replica(i), node)
		perZone[node[:1]]++
	}
	if got := fmt.Sprint(perZone); got != "map[a:2 b:2 c:2]" {
		t.Errorf("Pods per zone: %s", got)
	}
}

func TestAPreferenceFindsItsOneNodeInALargeCluster(t *testing.T) {
	c := threeZones(t, 900)
	replica := replicasOf(t, "web", `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
		[{weight: 1, preference: {matchExpressions: [{key: host, operator: In, values: [a-300]}]}}]}}`)
	for i := range 3 {
		if node := c.Choose(replica(i), "").Node; node != "a-300" {
			t.Errorf("got %s", node)
		}
	}
}

func pinnedTo(node string) string {
	return `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
		{nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [` + node + `]}]}]}}}`
}

// BenchmarkChoose finds a node for one more replica of a workload, among 150,000 Pods on 5,000 nodes.
// All belong to workloads of 100 replicas, each with anti-affinity to itself.
func BenchmarkChoose(b *testing.B) {
	const nodes, workloads, replicas = 5000, 1500, 100
	c := threeZones(b, nodes)
	apart := func(app string) string {
		return required("podAntiAffinity", "topologyKey: host, labelSelector: {matchLabels: {app: "+app+"}}")
	}
	for w := range workloads {
		app := fmt.Sprint("app", w)
		replica := replicasOf(b, app, requests("cpu: 1")+", "+apart(app))
		for i := range replicas {
			c.Place(replica(i), nodeName((w*replicas+i)%nodes))
		}
	}
	const selector = "labelSelector: {matchLabels: {app: app0}}, maxSkew: 1, topologyKey: " + corev1.LabelTopologyZone
	for _, kind := range []struct{ name, app, cpu, spec string }{
		{"pinned", "daemon", "1", pinnedTo("a-300")},
		{"plain", "new", "1", ""},
		{"anti-affinity", "app0", "1", apart("app0")},
		{"spread", "app0", "1", "topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule, " + selector + "}]"},
		{"soft spread", "app0", "1", "topologySpreadConstraints: [{whenUnsatisfiable: ScheduleAnyway, " + selector + "}]"},
		{"preempting", "new", "8", "priority: 1"},
		{"unschedulable", "new", "8", ""},
		{"unschedulable again", "new", "8", ""},
	} {
		pod := replicasOf(b, kind.app, requests("cpu: "+kind.cpu)+", "+kind.spec)(replicas)
		b.Run(kind.name, func(b *testing.B) {
			for b.Loop() {
				if kind.name == "unschedulable" {
					c.RemoveNamespace("other") // any change rules out the answer of the last round
				}
				choice := c.Choose(pod, "")
				if (choice.Node+choice.NominatedNode == "") != strings.HasPrefix(kind.name, "unschedulable") {
					b.Fatalf("got %+v", choice)
				}
			}
		})
	}
}
