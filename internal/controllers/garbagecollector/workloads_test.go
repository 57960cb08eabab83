package garbagecollector_test

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/controllers/garbagecollector"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: nginx}]}`

// wantWorkload waits a minute, and counts Deployments, ReplicaSets and Pods.
func (f fixture) wantWorkload(want ...int) {
	f.t.Helper()
	f.Advance(time.Minute)
	got := []int{
		len(clustertest.List[*appsv1.Deployment](f.Cluster, "")),
		len(clustertest.List[*appsv1.ReplicaSet](f.Cluster, "")),
		len(clustertest.List[*corev1.Pod](f.Cluster, "")),
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("there are %v Deployments, ReplicaSets and Pods, want %v", got, want)
	}
}

func TestDeletingADeployment(t *testing.T) {
	// One Pod is held by a finalizer, to show who waits for it.
	for policy, want := range map[metav1.DeletionPropagation]struct{ held, atLast []int }{
		background: {held: []int{0, 0, 1}, atLast: []int{0, 0, 0}},
		foreground: {held: []int{1, 1, 1}, atLast: []int{0, 0, 0}},
		orphan:     {held: []int{0, 1, 3}, atLast: []int{0, 1, 3}},
	} {
		t.Run(string(policy), func(t *testing.T) {
			clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
				f, web := fixture{c, t}, c.Create(deployment)
				f.wantWorkload(1, 1, 3)
				slow := clustertest.List[*corev1.Pod](c, "")[0].Name
				clustertest.Edit(c, slow, func(pod *corev1.Pod) { pod.Finalizers = []string{hold} })
				f.remove(web, policy)
				f.wantWorkload(want.held...)
				clustertest.Edit(c, slow, func(pod *corev1.Pod) { pod.Finalizers = nil })
				f.wantWorkload(want.atLast...)
			})
		})
	}
}

// The ReplicaSet controller sees the freed Pods before it sees that their owner is deleted. It runs
// apart from the collector, as in a process of its own, since otherwise the two would lag together.
func TestOrphansAreNotAdoptedAgainByAnOwnerThatLags(t *testing.T) {
	options := clustertest.Options{Controllers: []string{"deployment", "replicaset", "serviceaccount"}}
	clustertest.RunWith(t, clustertest.ClientGo, options, func(t *testing.T, c *clustertest.Cluster) {
		defer c.Control().Start(garbagecollector.Controller)()
		f, web := fixture{c, t}, c.Create(deployment)
		f.wantWorkload(1, 1, 3)
		f.remove(web, orphan)
		before := clustertest.List[*corev1.Pod](c, "")

		release := c.Lag("replicasets")
		f.remove(clustertest.List[*appsv1.ReplicaSet](c, "")[0], orphan)
		f.wantWorkload(0, 0, 3)
		release()
		f.wantWorkload(0, 0, 3)
		for i, pod := range clustertest.List[*corev1.Pod](c, "") {
			if pod.UID != before[i].UID || len(pod.OwnerReferences) > 0 {
				t.Errorf("found %s, want %s without an owner", describe(pod), before[i].Name)
			}
		}
	})
}
