package controllers_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// Each of these is a way in which a stale cache or a late write once did harm in a storm.

func withLaggingFeed(t *testing.T, nodes int, test func(*testing.T, *clustertest.Cluster)) {
	clustertest.RunWith(t, clustertest.ClientGo, clustertest.Options{Nodes: nodes}, test)
}

func workloadOf(kind, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: app}, spec: {%s selector: {matchLabels: {app: app}},
		template: {metadata: {labels: {app: app}}, spec: {containers: [{name: app, image: v1}]}}}}`, kind, spec)
}

func atMostPods(c *clustertest.Cluster, limit int) {
	clustertest.Always(c, "", func(pods []*corev1.Pod) error {
		active := 0
		for _, pod := range pods {
			if podstate.Active(pod) {
				active++
			}
		}
		if active > limit {
			return fmt.Errorf("%d Pods, of at most %d", active, limit)
		}
		return nil
	})
}

// delayCreate has the nth create of a resource from now on land a while after its sender has given up.
func delayCreate(c *clustertest.Cluster, resource string, nth int64, loseOthers func() bool) {
	var creates atomic.Int64
	c.Intercept(func(r faults.Request) (*http.Response, error) {
		switch {
		case !r.Is("create", resource):
		case creates.Add(1) == nth:
			time.AfterFunc(3*time.Second, func() {
				if response, err := r.Send(); err == nil {
					_ = response.Body.Close()
				}
			})
			return nil, faults.ErrLost
		case loseOthers():
			return nil, faults.ErrLost
		}
		return r.Send()
	})
}

func TestALaggingWatchOfLeasesCondemnsNoNode(t *testing.T) {
	withLaggingFeed(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		verdicts := c.CountWrites("update", "nodes/status")
		defer c.Lag("leases")()
		for range 12 { // the simulated nodes share the cache, and so cannot renew
			for _, name := range []string{"node-1", "node-2"} {
				clustertest.Edit(c, "kube-node-lease/"+name, renew)
			}
			c.Advance(10 * time.Second)
		}
		if verdicts() > 0 {
			t.Errorf("%d nodes were called silent", verdicts())
		}
	})
}

func TestAPodThatOnlyLooksUnreadyIsNotReplacedOutOfTurn(t *testing.T) {
	withLaggingFeed(t, 0, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(workloadOf("StatefulSet", "replicas: 2, podManagementPolicy: Parallel,"))
		c.Settle()
		defer c.Lag("pods")()
		for _, pod := range clustertest.List[*corev1.Pod](c, "") {
			clustertest.EditStatus(c, pod.Name, func(pod *corev1.Pod) {
				pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			})
		}
		deletes := c.CountWrites("delete", "pods")
		clustertest.Edit(c, "app", func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.Containers[0].Image = "v2" })
		c.Advance(time.Minute)
		if pods := len(clustertest.List[*corev1.Pod](c, "")); pods != 2 || deletes() == 0 {
			t.Errorf("%d Pods are left after %d tries to delete one, want 2 after some", pods, deletes())
		}
	})
}

func TestALateCreateGivesNoNodeTwoDaemons(t *testing.T) {
	withLaggingFeed(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		atMostPods(c, 3)
		delayCreate(c, "pods", 2, func() bool { return false })
		c.Create(workloadOf("DaemonSet", ""))
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 3, podstate.Ready)
	})
}

func TestALateCreateCountsAgainstTheSurge(t *testing.T) {
	withLaggingFeed(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		setImage := func(image string) {
			clustertest.Edit(c, "app", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
			c.Settle()
		}
		c.Create(workloadOf("Deployment", "replicas: 2, minReadySeconds: 10, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},"))
		c.Advance(time.Minute)
		atMostPods(c, 3)
		var losing atomic.Bool
		losing.Store(true)
		delayCreate(c, "pods", 1, losing.Load)
		setImage("v2")
		losing.Store(false)
		setImage("v3")
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 2, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "v3" })
	})
}

func TestALateReplicaSetCountsAgainstTheSurge(t *testing.T) {
	withLaggingFeed(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		atMostPods(c, 3)
		var losing atomic.Bool
		losing.Store(true)
		delayCreate(c, "replicasets", 1, losing.Load)
		c.Create(workloadOf("Deployment", "replicas: 2, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},"))
		c.Advance(time.Second)
		clustertest.Edit(c, "app", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "v2" })
		c.Advance(0)
		losing.Store(false)
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 2, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "v2" })
	})
}

func TestAnUnansweredResizeCountsAgainstTheSurge(t *testing.T) {
	withLaggingFeed(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(workloadOf("Deployment", "replicas: 2, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}},"))
		clustertest.AwaitCount(c, "", 2, podstate.Ready)
		c.Advance(time.Minute)
		atMostPods(c, 4)
		release := c.Lag("replicasets")
		var updates atomic.Int64
		c.Intercept(func(r faults.Request) (*http.Response, error) {
			response, err := r.Send()
			if err == nil && r.Is("update", "replicasets") && updates.Add(1) == 1 {
				_ = response.Body.Close()
				return nil, faults.ErrLost
			}
			return response, err
		})
		clustertest.Edit(c, "app", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(4)) })
		c.Advance(time.Second)
		// Back at two, the ReplicaSet looks as if it had never been resized.
		clustertest.Edit(c, "app", func(d *appsv1.Deployment) {
			d.Spec.Replicas, d.Spec.Template.Spec.Containers[0].Image = new(int32(2)), "v2"
		})
		c.Advance(20 * time.Second)
		clustertest.AwaitCount(c, "", 1, func(*appsv1.ReplicaSet) bool { return true })
		release()
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 2, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "v2" })
	})
}

func renew(lease *coordinationv1.Lease) { lease.Spec.RenewTime = new(metav1.NowMicro()) }

func TestAnUnansweredDeleteCostsNoSecondPod(t *testing.T) {
	withLaggingFeed(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(workloadOf("ReplicaSet", "replicas: 2,"))
		c.Advance(time.Minute)
		// The choice falls on another Pod once the cache shows this cost, and it never shows the delete.
		pods := clustertest.List[*corev1.Pod](c, "")
		setCost := func(pod *corev1.Pod, cost string) {
			clustertest.Edit(c, pod.Name, func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, corev1.PodDeletionCost, cost) })
			c.Advance(0)
		}
		setCost(pods[0], "-1")
		var held atomic.Pointer[faults.Request]
		c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("delete", "pods") && r.Name == pods[0].Name && r.Controller == "replicaset" {
				held.Store(&r)
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		clustertest.Edit(c, "app", func(set *appsv1.ReplicaSet) { set.Spec.Replicas = new(int32(1)) })
		c.Advance(0)
		setCost(pods[1], "-2")
		defer c.Lag("pods")()
		if response, err := held.Load().Send(); err == nil {
			_ = response.Body.Close()
		}
		c.Advance(time.Minute)
		if left := clustertest.Get[*corev1.Pod](c, pods[1].Name); left.DeletionTimestamp != nil {
			t.Error("both Pods were deleted")
		}
	})
}

func TestARecountKeepsWhatAdmissionHasJustCharged(t *testing.T) {
	withLaggingFeed(t, 0, func(t *testing.T, c *clustertest.Cluster) {
		used := func() int64 { return clustertest.Get[*corev1.ResourceQuota](c, "few").Status.Used.Pods().Value() }
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: 2}}}`)
		c.Advance(time.Minute)
		clustertest.EditStatus(c, "few", func(q *corev1.ResourceQuota) { q.Status.Used[corev1.ResourcePods] = resource.MustParse("1") })
		if c.Advance(4 * time.Second); used() != 1 {
			t.Error("the charge was taken back while its Pod may be on its way")
		}
		if c.Advance(time.Second); used() != 0 {
			t.Error("the charge for a Pod that never came stays")
		}
	})
}
