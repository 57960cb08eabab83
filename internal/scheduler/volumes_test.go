package scheduler_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	lateClass = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late}, provisioner: %s,
		volumeBindingMode: WaitForFirstConsumer}`
	lateVolume = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: only},
		spec: {storageClassName: late, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}}`
)

// createPodWithClaim makes a Pod of one CPU, and a claim of the same name for it.
func createPodWithClaim(c *clustertest.Cluster, name string) {
	c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `},
		spec: {storageClassName: late, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	createPod(c, name, 1, "volumes: [{name: data, persistentVolumeClaim: {claimName: "+name+"}}]")
}

func TestALaggingWatchPromisesNoVolumeTwice(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 4)
		c.Create(fmt.Sprintf(lateClass, "kubernetes.io/no-provisioner"))
		c.Create(lateVolume)
		c.Settle()
		release := c.Lag("persistentvolumes")
		createPodWithClaim(c, "first")
		c.Settle()
		createPodWithClaim(c, "second")
		expect(t, c, "second", "0/1 nodes are available: 1 node(s) didn't find available persistent volumes to bind.")
		expect(t, c, "first", "")
		release()
		expect(t, c, "first", "a")
	})
}

func TestARefusedReservationIsRepeated(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 4)
		c.Create(fmt.Sprintf(lateClass, "kubernetes.io/no-provisioner"))
		c.Create(lateVolume)
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "persistentvolumes") {
				return faults.Refuse(apierrors.NewBadRequest("not now"))
			}
			return r.Send()
		})
		createPodWithClaim(c, "user")
		c.AwaitEvent("user", "FailedScheduling")
		c.Advance(time.Second)
		stop()
		c.Advance(10 * time.Second)
		expect(t, c, "user", "a")
	})
}

func TestAPodKeepsItsRoomWhileItsVolumeIsMade(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		c.Create(fmt.Sprintf(lateClass, "example.com/slow"))
		createPodWithClaim(c, "user")
		c.Advance(time.Second)
		createPod(c, "rival", 1)
		expect(t, c, "rival", noCPU)
		c.StopControllers()
		c.StartControllers()
		expect(t, c, "rival", noCPU)

		createPod(c, "urgent", 1, high)
		expect(t, c, "urgent", "a")
		expect(t, c, "user", noCPU)

		// A provisioner that cannot serve the node asks for another by removing the annotation.
		const selectedNode = "volume.kubernetes.io/selected-node"
		deletePod(c, "rival")
		createNode(c, "b", 1)
		clustertest.Edit(c, "user", func(claim *corev1.PersistentVolumeClaim) { delete(claim.Annotations, selectedNode) })
		clustertest.Await(c, "user", func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Annotations[selectedNode] == "b"
		})
	})
}

func TestAPodIsRetriedWhenADriverHasRoom(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 4)
		c.Create(fmt.Sprintf(lateClass, "disks.example.com"))
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disks.example.com},
			spec: {storageCapacity: true}}`)
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: a},
			spec: {drivers: [{name: disks.example.com, nodeID: a, allocatable: {count: 1}}]}}`)
		const capacity = `{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {generateName: pool-},
			storageClassName: late, nodeTopology: {matchLabels: {host: %s}}, capacity: %s}`
		c.Create(fmt.Sprintf(capacity, "a", "1Mi"))
		c.Create(fmt.Sprintf(capacity, "b", "1Ti"))
		createPodWithClaim(c, "first")
		expect(t, c, "first", "0/1 nodes are available: 1 node(s) did not have enough free storage.")

		c.Create(fmt.Sprintf(capacity, "a", "1Gi"))
		c.AwaitEvent("first", "ExternalProvisioning")
		createPodWithClaim(c, "second")
		expect(t, c, "second", "0/1 nodes are available: 1 node(s) exceed max volume count.")
		deletePod(c, "first")
		c.AwaitEvent("second", "ExternalProvisioning")
	})
}
