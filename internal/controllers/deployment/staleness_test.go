package deployment_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// Each of these tests reproduces a race between a stale cache and a late write that the fault simulation found.

func TestALateCreateCountsAgainstTheSurge(t *testing.T) {
	controllertest.RunWithClientGo(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		setImage := func(image string) {
			clustertest.Edit(c, "app", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
			c.Settle()
		}
		c.Create(controllertest.Workload("Deployment",
			"replicas: 2, minReadySeconds: 10, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},"))
		c.Advance(time.Minute)
		controllertest.AtMostPods(c, 3)
		var losing atomic.Bool
		losing.Store(true)
		controllertest.DelayCreate(c, "pods", 1, losing.Load)
		setImage("v2")
		losing.Store(false)
		setImage("v3")
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 2, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "v3" })
	})
}

func TestALateReplicaSetCountsAgainstTheSurge(t *testing.T) {
	controllertest.RunWithClientGo(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		controllertest.AtMostPods(c, 3)
		var losing atomic.Bool
		losing.Store(true)
		controllertest.DelayCreate(c, "replicasets", 1, losing.Load)
		c.Create(controllertest.Workload("Deployment",
			"replicas: 2, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},"))
		c.Advance(time.Second)
		clustertest.Edit(c, "app", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "v2" })
		c.Advance(0)
		losing.Store(false)
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 2, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "v2" })
	})
}

func TestAnUnansweredResizeCountsAgainstTheSurge(t *testing.T) {
	controllertest.RunWithClientGo(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(controllertest.Workload("Deployment",
			"replicas: 2, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}},"))
		clustertest.AwaitCount(c, "", 2, podstate.Ready)
		c.Advance(time.Minute)
		controllertest.AtMostPods(c, 4)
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
