package scenarios_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	gpuRequest = `{devices: {requests: [{name: gpu, exactly: {deviceClassName: $NAMESPACE}}]}}`
	ownGPU     = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"
	sharedGPU  = "resourceClaims: [{name: gpu, resourceClaimName: shared}]"
)

// nodeWithOneGPU also makes the device's class, and the template "gpu". It skips the scenario on a cluster that is too old.
func nodeWithOneGPU(t *testing.T, c *clustertest.API) string {
	if _, err := c.Client.Discovery().ServerResourcesForGroupVersion("resource.k8s.io/v1"); apierrors.IsNotFound(err) {
		t.Skip("the cluster does not serve resource.k8s.io/v1")
	}
	node := ownNode(c, "gpu")
	c.Create(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: $NAMESPACE}, spec: {}}`)
	c.Create(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: $NAMESPACE}, spec: {driver: gpu.example.com,
		nodeName: ` + node + `, pool: {name: $NAMESPACE, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0}]}}`)
	c.Create(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu},
		spec: {metadata: {labels: {from: template}}, spec: ` + gpuRequest + `}}`)
	return node
}

func TestADevicePassesToTheNextPodWithItsOwnClaim(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := nodeWithOneGPU(t, c)
		createPodWith(c, "first", onOwnNodes, ownGPU)
		first := clustertest.Await(c, "first", podstate.Ready)
		expect(t, "the node", first.Spec.NodeName, node)
		claim := clustertest.Get[*resourcev1.ResourceClaim](c, *first.Status.ResourceClaimStatuses[0].ResourceClaimName)
		expect(t, "the claim's generateName", claim.GenerateName, "first-gpu-")
		expect(t, "its label", claim.Labels["from"], "template")
		expect(t, "its annotation", claim.Annotations[resourcev1.PodResourceClaimAnnotation], "gpu")
		expect(t, "its owner", claim.OwnerReferences[0].UID, first.UID)
		expect(t, "its finalizers", strings.Join(claim.Finalizers, " "), resourcev1.Finalizer)
		expect(t, "its device", claim.Status.Allocation.Devices.Results[0].Device, "gpu-0")
		expect(t, "its consumer", claim.Status.ReservedFor[0],
			resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: "first", UID: first.UID})

		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: second, annotations: {simulate.setpoint.dev/run-for: 1s}},
			spec: {restartPolicy: Never, containers: [{name: c, image: pause}], ` + onOwnNodes + `, ` + ownGPU + `}}`)
		awaitUnschedulable(c, "second", "1 cannot allocate all claims")
		c.Delete(first)
		clustertest.Await(c, "second", podstate.Finished)
		clustertest.AwaitCount[*resourcev1.ResourceClaim](c, "", 0)
	})
}

func TestASharedClaimIsFreedWithItsLastPod(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node := nodeWithOneGPU(t, c)
		reservedFor := func(pods int) *resourcev1.ResourceClaim {
			return clustertest.Await(c, "shared", func(claim *resourcev1.ResourceClaim) bool { return len(claim.Status.ReservedFor) == pods })
		}
		c.Create(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: shared}, spec: ` + gpuRequest + `}`)
		createPodWith(c, "scheduled", onOwnNodes, sharedGPU)
		scheduled := clustertest.Await(c, "scheduled", podstate.Ready)
		createPodWith(c, "direct", onOwnNodes, sharedGPU, "nodeName: "+node)
		direct := clustertest.Await(c, "direct", podstate.Ready)
		reservedFor(2)
		c.Delete(scheduled)
		expect(t, "still allocated", reservedFor(1).Status.Allocation != nil, true)
		c.Delete(direct)
		clustertest.Await(c, "shared", func(claim *resourcev1.ResourceClaim) bool {
			return claim.Status.Allocation == nil && len(claim.Finalizers) == 0
		})
	})
}

func TestAMissingClaimTemplateIsReported(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		nodeWithOneGPU(t, c)
		createPodWith(c, "early", onOwnNodes, "resourceClaims: [{name: gpu, resourceClaimTemplateName: late}]")
		c.AwaitEvent("early", "FailedResourceClaimCreation")
		c.Create(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: late}, spec: {spec: ` + gpuRequest + `}}`)
		clustertest.Await(c, "early", podstate.Ready)
	})
}

func TestATaintedDeviceLosesItsPodAndGetsNoOther(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		nodeWithOneGPU(t, c)
		createPodWith(c, "first", onOwnNodes, ownGPU)
		clustertest.Await(c, "first", podstate.Ready)
		slice := clustertest.Edit(c, c.Namespace, func(slice *resourcev1.ResourceSlice) {
			slice.Spec.Devices[0].Taints = []resourcev1.DeviceTaint{{Key: "hot", Effect: resourcev1.DeviceTaintEffectNoExecute}}
		})
		if len(slice.Spec.Devices[0].Taints) == 0 {
			t.Skip("the cluster has the feature DRADeviceTaints off")
		}
		c.AwaitEvent("first", "DeviceTaintManagerEviction")
		clustertest.AwaitGone[*corev1.Pod](c, "first")
		clustertest.AwaitCount[*resourcev1.ResourceClaim](c, "", 0)
		createPodWith(c, "second", onOwnNodes, ownGPU)
		awaitUnschedulable(c, "second", "1 cannot allocate all claims")
	})
}

func TestInlineDisksAreNotSharedOnANode(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		ownNode(c, "only")
		const disk = "volumes: [{name: data, rbd: {monitors: [10.0.0.1], image: $NAMESPACE}}]"
		createPodWith(c, "first", onOwnNodes, disk)
		awaitNode(c, "first")
		createPodWith(c, "second", onOwnNodes, disk)
		awaitUnschedulable(c, "second", "1 node(s) had no available disk")
	})
}

func TestANodeThatHasTheImageIsPreferred(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		ownNode(c, "a")
		warm := ownNode(c, "b")
		// An image counts by the share of all nodes that have it, and other scenarios add many nodes.
		clustertest.EditStatus(c, warm, func(node *corev1.Node) {
			node.Status.Images = []corev1.ContainerImage{{Names: []string{c.Namespace + ":latest"}, SizeBytes: 1 << 40}}
			node.Labels["warm"] = "true"
		})
		// Once this Pod is bound, the scheduler has seen that version of the node.
		createPodWith(c, "probe", strings.Replace(onOwnNodes, "{scenario:", `{warm: "true", scenario:`, 1))
		awaitNode(c, "probe")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {` + onOwnNodes + `, containers: [{name: c, image: $NAMESPACE}]}}`)
		expect(t, "the node", awaitNode(c, "web"), warm)
	})
}
