package replicaset_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestAnUnansweredDeleteCostsNoSecondPod(t *testing.T) {
	controllertest.RunWithClientGo(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(controllertest.Workload("ReplicaSet", "replicas: 2,"))
		c.Advance(time.Minute)
		// The choice falls on another Pod once the cache shows this cost, and it never shows the delete.
		pods := clustertest.List[*corev1.Pod](c, "")
		setCost := func(pod *corev1.Pod, cost string) {
			clustertest.Edit(c, pod.Name, func(pod *corev1.Pod) {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, corev1.PodDeletionCost, cost)
			})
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
