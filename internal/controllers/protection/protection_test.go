package protection_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestStorageInUseOutlastsItsDeletion(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		class := c.Create(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: class},
			driverName: d, parameters: {a: b}}`)
		volume := c.Create(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: volume},
			spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: d, volumeHandle: h},
			volumeAttributesClassName: class}}`)
		claim := c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: "",
			volumeAttributesClassName: class}}`)
		pod := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user},
			spec: {nodeName: node-1, containers: [{name: c, image: i}],
			volumes: [{name: v, persistentVolumeClaim: {claimName: claim}}]}}`)
		left := func() []string {
			return slices.Concat(controllertest.NameIfExists[*storagev1.VolumeAttributesClass](c, "class"),
				controllertest.NameIfExists[*corev1.PersistentVolume](c, "volume"),
				controllertest.NameIfExists[*corev1.PersistentVolumeClaim](c, "claim"))
		}
		c.Settle()
		c.Delete(class)
		c.Delete(volume)
		c.Delete(claim)
		controllertest.WantSettled(t, c, left, "class", "volume", "claim")
		c.Delete(pod)
		controllertest.WantSettled(t, c, left)
	})
}

func TestAClaimOutlastsAPodThatTheCacheHasNotSeen(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		claim := c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		defer c.Lag("pods")()
		pod := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user},
			spec: {nodeName: far, containers: [{name: c, image: i}],
			volumes: [{name: v, persistentVolumeClaim: {claimName: claim}}]}}`)
		c.Delete(claim)
		controllertest.WantSettled(t, c, func() []string {
			return controllertest.NameIfExists[*corev1.PersistentVolumeClaim](c, "claim")
		}, "claim")
		c.Delete(pod, *metav1.NewDeleteOptions(0))
		clustertest.AwaitGone[*corev1.PersistentVolumeClaim](c, "claim")
	})
}

func TestALostProtectionIsRestored(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		controllertest.CreateClaim(c, "data", "")
		clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) { claim.Finalizers = nil })
		controllertest.WantSettled(t, c, func() []string {
			return clustertest.Get[*corev1.PersistentVolumeClaim](c, "data").Finalizers
		}, "kubernetes.io/pvc-protection")
	})
}
