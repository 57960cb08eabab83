package properties_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const webDeployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
	spec: {replicas: 4, revisionHistoryLimit: 1,
	strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}, selector: {matchLabels: {app: web}},
	template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}}}`

func rolledOut(d *appsv1.Deployment) bool {
	want := *d.Spec.Replicas
	return d.Status.ObservedGeneration == d.Generation &&
		d.Status.Replicas == want && d.Status.UpdatedReplicas == want && d.Status.AvailableReplicas == want
}

func TestDeploymentRollsOutAndScales(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(webDeployment)
		clustertest.Await(c, "web", rolledOut)
		clustertest.Always(c, "app=web", func(sets []*appsv1.ReplicaSet) error {
			var asked int32
			for _, rs := range sets {
				asked += *rs.Spec.Replicas
			}
			if asked > 5 {
				return fmt.Errorf("the ReplicaSets ask for %d Pods", asked)
			}
			return nil
		})
		for _, image := range []string{"web:2", "web:3"} {
			clustertest.Edit(c, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
			clustertest.Await(c, "web", rolledOut)
		}
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
		clustertest.AwaitCount(c, "app=web", 2, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "web:3" })
		clustertest.AwaitCount[*appsv1.ReplicaSet](c, "app=web", 2)
		expect(t, "revision", clustertest.Await(c, "web", rolledOut).Annotations["deployment.kubernetes.io/revision"], "3")
	})
}

func TestDeletionCascades(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		remove := func(policy metav1.DeletionPropagation) {
			c.Create(webDeployment)
			c.Delete(clustertest.Await(c, "web", rolledOut), metav1.DeleteOptions{PropagationPolicy: &policy})
			clustertest.AwaitGone[*appsv1.Deployment](c, "web")
		}
		remove(metav1.DeletePropagationOrphan)
		clustertest.AwaitCount(c, "app=web", 1, func(rs *appsv1.ReplicaSet) bool { return len(rs.OwnerReferences) == 0 })
		remove(metav1.DeletePropagationForeground) // which adopts that ReplicaSet first
		clustertest.AwaitCount[*appsv1.ReplicaSet](c, "app=web", 0)
		remove(metav1.DeletePropagationBackground)
		clustertest.AwaitCount[*corev1.Pod](c, "app=web", 0)
	})
}

func TestANamespaceTakesItsContents(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		demo := c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`)
		c.Namespace = "demo"
		c.Create(webDeployment)
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {app: web}}}`)
		clustertest.Await(c, "web", rolledOut)
		c.Delete(demo)
		clustertest.AwaitGone[*corev1.Namespace](c, "demo")
		expect(t, "Pods left", len(clustertest.List[*corev1.Pod](c, "app=web")), 0)
		expect(t, "ConfigMaps left", len(clustertest.List[*corev1.ConfigMap](c, "app=web")), 0)
	})
}
