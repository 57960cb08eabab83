//go:build !race

package setpoint_test

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// These tests guard by counts what the benchmark measures by time. The counts vary with the order in which
// controllers get their turns, so the limits are a third above the highest that was seen.

// A cost is per Pod.
type cost struct{ writes, allocations, kilobytes float64 }

func revisionOf(t *testing.T, c *clustertest.Cluster) int {
	return must(strconv.Atoi(must(c.Client.CoreV1().PodTemplates("").List(t.Context(), metav1.ListOptions{})).ResourceVersion))
}

// costOf counts all that the process does until the cluster has settled.
func costOf(t *testing.T, c *clustertest.Cluster, pods int, act func()) cost {
	var before, after runtime.MemStats
	revision := revisionOf(t, c)
	runtime.ReadMemStats(&before)
	act()
	c.Settle()
	runtime.ReadMemStats(&after)
	each := func(total uint64) float64 { return float64(total) / float64(pods) }
	return cost{each(uint64(revisionOf(t, c) - revision)), each(after.Mallocs - before.Mallocs), each(after.TotalAlloc-before.TotalAlloc) / 1000}
}

// A fleet is like Deployments.
type fleet struct {
	name                  string
	deployments, replicas int
	rules                 string // more of a Pod's spec
}

func (f fleet) pods() int { return f.deployments * f.replicas }

func (f fleet) each(do func(name string)) func() {
	return func() {
		for i := range f.deployments {
			do(fmt.Sprint(f.name, "-", i))
		}
	}
}

func (f fleet) create(t *testing.T, c *clustertest.Cluster) cost {
	spent := costOf(t, c, f.pods(), f.each(func(name string) {
		c.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, selector: &own {matchLabels: {app: %[1]s}},
			template: {metadata: {labels: {app: %[1]s, fleet: %[3]s}}, spec: {containers: [{name: app, image: "app:1"}], %s}}}}`, name, f.replicas, f.name, f.rules))
	}))
	f.wantRunning(c, "app:1")
	return spent
}

func (f fleet) wantRunning(c *clustertest.Cluster, image string) {
	clustertest.AwaitCount(c, "fleet="+f.name, f.pods(), func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && pod.Spec.Containers[0].Image == image
	})
}

func wantAtMost(t *testing.T, what string, got, limit cost) {
	t.Helper()
	t.Logf("%s: %+.1f", what, got)
	if got.writes > limit.writes || got.allocations > limit.allocations || got.kilobytes > limit.kilobytes {
		t.Errorf("%s costs %+v for each Pod, and the limits are %+v", what, got, limit)
	}
}

func TestTheCostOfAPod(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 20}, func(t *testing.T, c *clustertest.Cluster) {
		fleet{name: "first", deployments: 1, replicas: 10}.create(t, c) // which pays for what is made on first use
		f := fleet{name: "app", deployments: 20, replicas: 10}
		wantAtMost(t, "to create", f.create(t, c), cost{12, 2200, 240})

		rolled := costOf(t, c, f.pods(), f.each(func(name string) {
			clustertest.Edit(c, name, func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "app:2" })
		}))
		f.wantRunning(c, "app:2")
		wantAtMost(t, "to roll", rolled, cost{32, 6000, 660})

		collected := costOf(t, c, f.pods(), f.each(func(name string) { c.Delete(clustertest.Get[*appsv1.Deployment](c, name)) }))
		clustertest.AwaitCount[*corev1.Pod](c, "fleet=app", 0)
		wantAtMost(t, "to collect", collected, cost{7, 1200, 140})
	})
}

func TestNoShapeCostsTwiceTheOrdinary(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 300}, func(t *testing.T, c *clustertest.Cluster) {
		fleet{name: "first", deployments: 1, replicas: 10}.create(t, c)
		ordinary := fleet{name: "ordinary", deployments: 30, replicas: 10}.create(t, c)
		for _, f := range []fleet{
			{"large", 1, 1000, ""},
			{"apart", 1, 300,
				"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: *own, topologyKey: kubernetes.io/hostname}]}}"},
			{"spread", 1, 300,
				"topologySpreadConstraints: [{labelSelector: *own, topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]"},
		} {
			wantAtMost(t, f.name, f.create(t, c), cost{2 * ordinary.writes, 2 * ordinary.allocations, 2 * ordinary.kilobytes})
		}
	})
}

func TestASettledClusterWritesOnlyHeartbeats(t *testing.T) {
	const nodes, heartbeat, span = 3, 10 * time.Second, 4 * time.Minute
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: nodes}, func(t *testing.T, c *clustertest.Cluster) {
		fleet{name: "app", deployments: 3, replicas: 3}.create(t, c)
		before := revisionOf(t, c)
		c.Advance(span)
		if got, want := revisionOf(t, c)-before, nodes*int(span/heartbeat); got != want {
			t.Errorf("there were %d writes, and %d heartbeats were due", got, want)
		}
	})
}
