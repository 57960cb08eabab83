package properties_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestASilentNodeIsEmptiedAndRemoved(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(webDeployment)
		clustertest.Await(c, "web", rolledOut)
		stranded := clustertest.List[*corev1.Pod](c, "app=web")[0]
		node := clustertest.Edit(c, stranded.Spec.NodeName, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", "true")
		})
		clustertest.Await(c, stranded.Name, func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && podstate.Disrupted(pod) && !podstate.Ready(pod)
		})
		c.Delete(node)
		clustertest.AwaitCount(c, "app=web", 4, podstate.Ready, func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != node.Name
		})
	})
}

func TestNodesAndLoadBalancersGetAddressesOfTheirOwn(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		const count = 4
		for i := range count {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Node,
				metadata: {name: new-%d, labels: {batch: new, setpoint.dev/simulated: "true"}}}`, i))
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: new-%d, labels: {batch: new}},
				spec: {type: LoadBalancer, ports: [{port: 80}]}}`, i))
		}
		given := sets.New[string]()
		for _, node := range clustertest.AwaitCount(c, "batch=new", count, func(node *corev1.Node) bool {
			return node.Spec.PodCIDR != ""
		}) {
			given.Insert(node.Spec.PodCIDR)
		}
		for _, svc := range clustertest.AwaitCount(c, "batch=new", count, func(svc *corev1.Service) bool {
			return len(svc.Status.LoadBalancer.Ingress) == 1
		}) {
			given.Insert(svc.Status.LoadBalancer.Ingress[0].IP)
		}
		expect(t, "different addresses", len(given), 2*count)
	})
}

func TestAServiceFollowsItsPodsAndThenItsEndpoints(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		listed := func(manager string, count int) {
			clustertest.Await(c, "web", func(e *corev1.Endpoints) bool {
				return len(e.Subsets) == 1 && len(e.Subsets[0].Addresses) == count && len(e.Subsets[0].NotReadyAddresses) == 0
			})
			clustertest.AwaitList(c, "kubernetes.io/service-name=web", func(slices []*discoveryv1.EndpointSlice) bool {
				endpoints := 0
				for _, slice := range slices {
					endpoints += len(slice.Endpoints)
					if slice.Labels[discoveryv1.LabelManagedBy] != manager {
						return false
					}
				}
				return endpoints == count
			})
		}
		svc := c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web},
			spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		c.Create(webDeployment)
		listed("endpointslice-controller.k8s.io", 4)
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
		listed("endpointslice-controller.k8s.io", 2)
		clustertest.Edit(c, "web", func(svc *corev1.Service) { svc.Spec.Selector = nil })
		listed("endpointslicemirroring-controller.k8s.io", 2)
		c.Delete(svc)
		clustertest.AwaitGone[*corev1.Endpoints](c, "web")
		clustertest.AwaitCount[*discoveryv1.EndpointSlice](c, "kubernetes.io/service-name=web", 0)
		// The API server has deleted the Endpoints. A controller whose cache is behind could create them again.
		c.Create(`{apiVersion: v1, kind: Endpoints,
			metadata: {name: web, labels: {endpoints.kubernetes.io/managed-by: endpoint-controller}}}`)
		clustertest.AwaitGone[*corev1.Endpoints](c, "web")
	})
}
