package properties_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestPodsOnThreeNodesTakeTurnsWithOneVolume(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		clustertest.Always(c, "", func(attachments []*storagev1.VolumeAttachment) error {
			if len(attachments) > 1 {
				return fmt.Errorf("the volume has %d VolumeAttachments", len(attachments))
			}
			return nil
		})
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {` + oneGibibyte + `}}`)
		for i := 1; i <= 3; i++ {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: user-%d}, spec: {nodeName: node-%[1]d,
				restartPolicy: Never, containers: [{name: c, image: i, volumeMounts: [{name: data, mountPath: /data}]}],
				volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}`, i))
		}
		for left := 3; left > 0; left-- {
			var user *corev1.Pod
			clustertest.AwaitList(c, "", func(pods []*corev1.Pod) bool {
				for _, pod := range pods {
					if podstate.Ready(pod) || podstate.Finished(pod) {
						user = pod
					}
				}
				return len(pods) == left && user != nil
			})
			c.Delete(user)
			clustertest.AwaitGone[*corev1.Pod](c, user.Name)
		}
		clustertest.AwaitCount[*storagev1.VolumeAttachment](c, "", 0)
		clustertest.AwaitCount(c, "", 3, func(node *corev1.Node) bool {
			return len(node.Status.VolumesAttached)+len(node.Status.VolumesInUse) == 0
		})
	})
}

func TestTheClaimOfAnInTreeVolumeIsGivenToItsResizer(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: ebs},
			provisioner: kubernetes.io/aws-ebs, allowVolumeExpansion: true}`)
		c.Create(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {storageClassName: ebs,
			accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, awsElasticBlockStore: {volumeID: vol-1}}}`)
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
			spec: {storageClassName: ebs, ` + oneGibibyte + `}}`)
		clustertest.Await(c, "data", claimIsBound)
		clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
		})
		clustertest.Await(c, "data", func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Annotations["volume.kubernetes.io/storage-resizer"] == "ebs.csi.aws.com"
		})
	})
}
