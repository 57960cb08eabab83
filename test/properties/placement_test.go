package properties_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const oneGibibyte = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"

func claimIsBound(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound
}

// The test acts as the node agent.
func TestLocalVolumesGoOnlyOnceTheirNodeHasErasedThem(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node,
			metadata: {name: real, labels: {setpoint.dev/local-volumes: "true", setpoint.dev/simulated: "true"}}}`)
		clustertest.Await(c, "local", func(*storagev1.StorageClass) bool { return true })
		claim := c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
			spec: {storageClassName: local, ` + oneGibibyte + `}}`)
		pod := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user}, spec: {containers: [{name: c, image: i}],
			volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}`)
		if node := clustertest.Await(c, "user", podstate.Ready).Spec.NodeName; node != "real" {
			t.Errorf("the Pod is on %s", node)
		}
		volume := clustertest.Await(c, "data", claimIsBound).Spec.VolumeName
		c.Delete(claim)
		c.Delete(pod)
		annotation := "erase.local.setpoint.dev/" + volume
		clustertest.Await(c, "real", func(node *corev1.Node) bool { return node.Annotations[annotation] == "wanted" })
		c.Advance(time.Minute)
		clustertest.Get[*corev1.PersistentVolume](c, volume)
		clustertest.Edit(c, "real", func(node *corev1.Node) { node.Annotations[annotation] = "done" })
		clustertest.AwaitGone[*corev1.PersistentVolume](c, volume)
		clustertest.Await(c, "real", func(node *corev1.Node) bool { return node.Annotations[annotation] == "" })
	})
}

func TestSimulatedVolumesComeGrowAndGo(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		class := c.Create(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: fast},
			driverName: d, parameters: {a: b}}`)
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late},
			provisioner: setpoint.dev/simulated, volumeBindingMode: WaitForFirstConsumer}`)
		claim := c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
			spec: {volumeAttributesClassName: fast, ` + oneGibibyte + `}}`)
		pod := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user},
			spec: {containers: [{name: c, image: i}], volumes: [
			{name: data, persistentVolumeClaim: {claimName: data}},
			{name: scratch, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: late, ` + oneGibibyte + `}}}}]}}`)
		clustertest.Await(c, "user", podstate.Ready)
		clustertest.AwaitCount(c, "", 2, claimIsBound)
		clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
		})
		clustertest.Await(c, "data", func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Status.Capacity.Storage().String() == "2Gi"
		})

		c.Delete(class)
		c.Delete(claim)
		c.Delete(pod)
		clustertest.AwaitCount[*corev1.PersistentVolume](c, "", 0)
		clustertest.AwaitGone[*storagev1.VolumeAttributesClass](c, "fast")
	})
}

func TestClaimsShareOutStaticVolumes(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late},
			provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}`)
		for i, class := range []string{"", "", "", "late", "late"} {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim-%d},
				spec: {storageClassName: %q, %s}}`, i, class, oneGibibyte))
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: volume-%d},
				spec: {storageClassName: %q, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
				hostPath: {path: /data}}}`, i, class))
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: user-%d},
				spec: {containers: [{name: c, image: i}],
				volumes: [{name: data, persistentVolumeClaim: {claimName: claim-%[1]d}}]}}`, i))
		}
		clustertest.AwaitCount(c, "", 5, podstate.Ready)
		for _, claim := range clustertest.AwaitCount(c, "", 5, claimIsBound) {
			expect(t, "the claim that its volume names",
				clustertest.Get[*corev1.PersistentVolume](c, claim.Spec.VolumeName).Spec.ClaimRef.UID, claim.UID)
		}
	})
}

func TestPreemptorsGetRoomAndNoNodeOverflows(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		clustertest.Always(c, "", func(pods []*corev1.Pod) error {
			perNode := map[string]int{}
			for _, pod := range pods {
				if node := pod.Spec.NodeName; node != "" && !podstate.Finished(pod) {
					perNode[node]++
					if perNode[node] > 2 {
						return fmt.Errorf("%s has more Pods than fit", node)
					}
				}
			}
			return nil
		})
		fill := func(app string, replicas int, priorityClass string) {
			c.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: %[1]s},
				spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
				template: {metadata: {labels: {app: %[1]s}}, spec: {priorityClassName: %[3]q,
				containers: [{name: c, image: i, resources: {requests: {cpu: 16}}}]}}}}`,
				app, replicas, priorityClass))
			clustertest.AwaitCount(c, "app="+app, replicas, podstate.Ready)
		}
		fill("low", 6, "")
		fill("high", 3, "system-cluster-critical")
		clustertest.AwaitList(c, "app=low", func(pods []*corev1.Pod) bool {
			ready := 0
			for _, pod := range pods {
				if podstate.Active(pod) && podstate.Ready(pod) {
					ready++
				}
			}
			return len(pods) == 6 && ready == 3
		})
	})
}
