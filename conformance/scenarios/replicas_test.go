package scenarios_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A replicator is a ReplicaSet or a ReplicationController "web", which must behave alike.
type replicator struct {
	c                              *clustertest.API
	kind, version, selector, agent string
	client                         rest.Interface
}

// replicatorStatus is what the statuses of both kinds share.
type replicatorStatus struct {
	replicas, fullyLabeled, ready, available int32
	failure                                  string
}

func replicatorScenario(t *testing.T, play func(t *testing.T, c *clustertest.API, r replicator)) {
	t.Parallel()
	t.Run("ReplicaSet", func(t *testing.T) {
		scenario(t, func(t *testing.T, c *clustertest.API) {
			play(t, c, replicator{
				c, "ReplicaSet", "apps/v1", "{matchLabels: {app: web}}", "replicaset-controller",
				c.Client.AppsV1().RESTClient(),
			})
		})
	})
	t.Run("ReplicationController", func(t *testing.T) {
		scenario(t, func(t *testing.T, c *clustertest.API) {
			play(t, c, replicator{
				c, "ReplicationController", "v1", "{app: web}", "replication-controller", c.Client.CoreV1().RESTClient(),
			})
		})
	})
}

func (r replicator) create(spec string) metav1.Object {
	return r.c.Create(`{apiVersion: ` + r.version + `, kind: ` + r.kind + `, metadata: {name: web}, spec: {` + spec +
		`, selector: ` + r.selector + `,
		template: {metadata: {labels: {app: web, tier: front}}, spec: {containers: [{name: web, image: web}]}}}}`)
}

func (r replicator) patch(t *testing.T, subresource, patch string) {
	must(t, r.client.Patch(types.MergePatchType).Namespace(r.c.Namespace).Resource(strings.ToLower(r.kind)+"s").
		Name("web").SubResource(subresource).Body([]byte(patch)).Do(t.Context()).Error())
}

func (r replicator) scale(t *testing.T, replicas int) {
	r.patch(t, "scale", fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
}

// await waits for a status that has observed the spec.
func (r replicator) await(want replicatorStatus) {
	if r.kind == "ReplicaSet" {
		clustertest.Await(r.c, "web", func(rs *appsv1.ReplicaSet) bool {
			got := replicatorStatus{
				rs.Status.Replicas, rs.Status.FullyLabeledReplicas, rs.Status.ReadyReplicas, rs.Status.AvailableReplicas, "",
			}
			for _, condition := range rs.Status.Conditions {
				got.failure += fmt.Sprintf("%s=%s %s", condition.Type, condition.Status, condition.Reason)
			}
			return got == want && rs.Status.ObservedGeneration == rs.Generation
		})
		return
	}
	clustertest.Await(r.c, "web", func(rc *corev1.ReplicationController) bool {
		got := replicatorStatus{
			rc.Status.Replicas, rc.Status.FullyLabeledReplicas, rc.Status.ReadyReplicas, rc.Status.AvailableReplicas, "",
		}
		for _, condition := range rc.Status.Conditions {
			got.failure += fmt.Sprintf("%s=%s %s", condition.Type, condition.Status, condition.Reason)
		}
		return got == want && rc.Status.ObservedGeneration == rc.Generation
	})
}

func allReplicasUp(n int32) replicatorStatus { return replicatorStatus{n, n, n, n, ""} }

func TestReplicasScaleAndAreReplaced(t *testing.T) {
	replicatorScenario(t, func(t *testing.T, c *clustertest.API, r replicator) {
		r.create(`replicas: 1`)
		r.scale(t, 3)
		r.await(allReplicasUp(3))
		victim := clustertest.List[*corev1.Pod](c, "app=web")[0]
		c.Delete(victim)
		clustertest.AwaitCount(c, "app=web", 3, isReady, func(pod *corev1.Pod) bool { return pod.UID != victim.UID })
		r.scale(t, 1)
		r.await(allReplicasUp(1))
		expect(t, "event source", c.AwaitEvent("web", "SuccessfulDelete").Source.Component, r.agent)
	})
}

func TestReplicasAreAdoptedAndReleased(t *testing.T) {
	replicatorScenario(t, func(t *testing.T, c *clustertest.API, r replicator) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: stray, labels: {app: web}},
			spec: {containers: [{name: web, image: web}]}}`)
		clustertest.Await(c, "stray", isReady)
		owner := r.create(`replicas: 1`)
		r.await(replicatorStatus{replicas: 1, ready: 1, available: 1})
		expect(t, "adopted", metav1.IsControlledBy(clustertest.Get[*corev1.Pod](c, "stray"), owner), true)
		clustertest.Edit(c, "stray", func(pod *corev1.Pod) { pod.Labels["app"] = "debug" })
		clustertest.Await(c, "stray", func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) == 0 })
		r.await(allReplicasUp(1))
	})
}

func TestReplicasReportAQuotaRefusal(t *testing.T) {
	replicatorScenario(t, func(t *testing.T, c *clustertest.API, r replicator) {
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: 2}}}`)
		clustertest.Await(c, "small", func(quota *corev1.ResourceQuota) bool { return len(quota.Status.Used) > 0 })
		r.create(`replicas: 3`)
		r.await(replicatorStatus{2, 2, 2, 2, "ReplicaFailure=True FailedCreate"})
		r.scale(t, 2)
		r.await(allReplicasUp(2))
	})
}

func TestReplicasBecomeAvailableAndTheirStatusIsRestored(t *testing.T) {
	replicatorScenario(t, func(t *testing.T, _ *clustertest.API, r replicator) {
		r.create(`replicas: 1, minReadySeconds: 8`)
		r.await(replicatorStatus{replicas: 1, fullyLabeled: 1, ready: 1})
		r.await(allReplicasUp(1))
		r.patch(t, "status", `{"status": {"readyReplicas": 0, "availableReplicas": 0}}`)
		r.await(allReplicasUp(1))
	})
}
