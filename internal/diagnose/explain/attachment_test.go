package explain_test

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func mounterOn(name, node string) string {
	return pod(name, template{
		spec: "nodeName: " + node + ", " + mountsClaim, container: "volumeMounts: [{name: data, mountPath: /data}]",
	})
}

var claimInUse = []string{
	`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
	mounterOn("first", "node-1"),
}

func init() {
	causeCases = append(causeCases, []causeCase{
		{
			name: "a volume that a Pod has on another node", create: claimInUse,
			then: func(c *cluster) { c.Create(mounterOn("second", "node-2")) },
			ask:  "pod/second", cause: explain.MultiAttach,
			text: "Pending on node-2: its volume pvc-… serves one node at a time, and is attached to node-1 for the Pod first…Recreate",
		},
		{
			name: "a volume on a failed node", create: claimInUse,
			then: func(c *cluster) {
				c.silence("node-1")
				c.Settle()
				c.Delete(clustertest.Get[*corev1.Pod](c, "first"), *metav1.NewDeleteOptions(0))
				c.Create(mounterOn("second", "node-2"))
			},
			ask: "pod/second", cause: explain.MultiAttach,
			text: "attached to node-1; that node is not ready…kubectl taint node node-1",
		},
		{
			name: "a volume that its driver cannot detach", create: claimInUse,
			then: func(c *cluster) {
				name := clustertest.List[*storagev1.VolumeAttachment](c, "")[0].Name
				clustertest.Edit(c, name, func(a *storagev1.VolumeAttachment) { a.Finalizers = []string{"example.com/attacher"} })
				c.Delete(clustertest.Get[*corev1.Pod](c, "first"))
				c.Settle()
				clustertest.EditStatus(c, name, func(a *storagev1.VolumeAttachment) {
					a.Status.DetachError = &storagev1.VolumeError{Message: "the disk is busy"}
				})
				c.Create(mounterOn("second", "node-1"))
			},
			ask: "pod/second", cause: explain.UnattachedVolume,
			text: "simulated.setpoint.dev cannot detach its volume pvc-…: the disk is busy…Check that the attacher",
		},
	}...)
}
