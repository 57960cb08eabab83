package provisioner_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestNoVolumeIsSimulatedOnceTheSimulatedNodesHaveLeft(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		wantDefault := func(want string) {
			t.Helper()
			c.Settle()
			for _, class := range clustertest.List[*storagev1.StorageClass](c, "") {
				if isDefault := class.Annotations[volumestate.DefaultAnnotation] == "true"; isDefault != (class.Name == want) {
					t.Errorf("the default is to be %s, and for %s that is %v", want, class.Name, isDefault)
				}
			}
		}
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: real, labels: {` + volumestate.LocalLabel + `: "true"}}}`)
		wantDefault("standard")
		c.Delete(clustertest.Get[*corev1.Node](c, "node-1"))
		wantDefault("local")

		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: standard, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		c.Settle()
		if phase := clustertest.Get[*corev1.PersistentVolumeClaim](c, "data").Status.Phase; phase != corev1.ClaimPending {
			t.Errorf("a claim of the simulated class is %s", phase)
		}
	})
}
