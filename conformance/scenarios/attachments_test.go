package scenarios_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// Simulated nodes bring a stand-in for the attacher of every CSI driver.

const exampleDriver = "disks.example.com"

// bindDisk creates a ReadWriteOnce volume and a claim that is bound to it, and returns the volume's name.
func bindDisk(c *clustertest.API, claim, source string) string {
	volume := c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NAMESPACE-%s},
		spec: {capacity: {storage: 1Gi}, %s, %s}}`, claim, ownVolume, source)).GetName()
	createClaim(c, claim, "1Gi", ownVolume+", volumeName: "+volume)
	awaitClaim(c, claim, corev1.ClaimBound)
	awaitVolume(c, volume, corev1.VolumeBound)
	return volume
}

func bindExampleDisk(c *clustertest.API) string {
	return bindDisk(c, "data", "csi: {driver: "+exampleDriver+", volumeHandle: $NAMESPACE}")
}

// createMounter creates a Pod on a node that mounts volumes of the given sources.
func createMounter(c *clustertest.API, name, node string, sources ...string) *unstructured.Unstructured {
	var volumes, volumeMounts []string
	for i, source := range sources {
		volumes = append(volumes, fmt.Sprintf("{name: v%d, %s}", i, source))
		volumeMounts = append(volumeMounts, fmt.Sprintf("{name: v%d, mountPath: /v%[1]d}", i))
	}
	return c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: %s, volumes: [%s],
		containers: [{name: c, image: i, volumeMounts: [%s]}]}}`,
		name, node, strings.Join(volumes, ", "), strings.Join(volumeMounts, ", ")))
}

func claimed(name string) string { return "persistentVolumeClaim: {claimName: " + name + "}" }

func attachmentName(handle, driver, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}

// awaitAttached waits until a node's volumesAttached has just the given names, which are sorted.
func awaitAttached(c *clustertest.API, node string, want ...string) {
	clustertest.Await(c, node, func(node *corev1.Node) bool {
		var got []string
		for _, attached := range node.Status.VolumesAttached {
			got = append(got, string(attached.Name)+attached.DevicePath)
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	})
}

func TestReadWriteOnceVolumeServesOneNodeAtATime(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		a, b, volume := ownNode(c, "a"), ownNode(c, "b"), bindExampleDisk(c)
		first := createMounter(c, "first", a, claimed("data"))
		clustertest.Await(c, "first", isReady)
		attachment := clustertest.Get[*storagev1.VolumeAttachment](c, attachmentName(c.Namespace, exampleDriver, a))
		expect(t, "attachment", fmt.Sprint(attachment.Spec.Attacher, " ", *attachment.Spec.Source.PersistentVolumeName),
			exampleDriver+" "+volume)
		awaitAttached(c, a, "kubernetes.io/csi/"+exampleDriver+"^"+c.Namespace)
		expect(t, "event", c.AwaitEvent("first", "SuccessfulAttachVolume").Message,
			fmt.Sprintf("AttachVolume.Attach succeeded for volume %q ", volume))

		createMounter(c, "second", b, claimed("data"))
		refusal := c.AwaitEvent("second", "FailedAttachVolume")
		expect(t, "event", refusal.Source.Component+": "+refusal.Message, fmt.Sprintf(
			"attachdetach-controller: Multi-Attach error for volume %q Volume is already used by pod(s) first", volume))
		expect(t, "phase", clustertest.Get[*corev1.Pod](c, "second").Status.Phase, corev1.PodPending)

		c.Delete(first)
		clustertest.Await(c, "second", isReady)
		clustertest.AwaitGone[*storagev1.VolumeAttachment](c, attachment.Name)
		awaitAttached(c, a)
	})
}

func TestEachSortOfVolumeIsAttachedUnderItsName(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		node, id := ownNode(c, "a"), c.Namespace
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: $NAMESPACE},
			spec: {attachRequired: false}}`)
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: CSINode, spec: {drivers: []}, metadata: {name: ` + node + `,
			annotations: {storage.alpha.kubernetes.io/migrated-plugins: "kubernetes.io/aws-ebs,kubernetes.io/cinder"}}}`)
		bindDisk(c, "files", "csi: {driver: $NAMESPACE, volumeHandle: files}")
		bindDisk(c, "ebs", "awsElasticBlockStore: {volumeID: vol-$NAMESPACE}")
		bindDisk(c, "iscsi", `iscsi: {targetPortal: "192.0.2.1:3260", iqn: "iqn.2001-04.com.example:$NAMESPACE", lun: 1}`)
		pod := createMounter(c, "user", node, claimed("files"), claimed("ebs"), claimed("iscsi"),
			"cinder: {volumeID: $NAMESPACE}", "fc: {targetWWNs: [$NAMESPACE, w], lun: 2}", "fc: {wwids: [$NAMESPACE]}",
			"csi: {driver: "+exampleDriver+"}")
		awaitAttached(c, node,
			"kubernetes.io/csi/cinder.csi.openstack.org^"+id, "kubernetes.io/csi/ebs.csi.aws.com^vol-"+id,
			"kubernetes.io/fc/["+id+" w]:2", "kubernetes.io/fc/["+id+"]",
			"kubernetes.io/iscsi/192.0.2.1:3260:iqn.2001-04.com.example:"+id+":1")
		inline := clustertest.Get[*storagev1.VolumeAttachment](c, attachmentName(id, "cinder.csi.openstack.org", node))
		expect(t, "inline handle", inline.Spec.Source.InlineVolumeSpec.CSI.VolumeHandle, id)
		c.Delete(pod)
		awaitAttached(c, node)
	})
}

func TestEphemeralVolumeIsAttached(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		node := ownNode(c, "a")
		c.Create(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NAMESPACE},
			spec: {capacity: {storage: 1Gi}, ` + ownVolume + `, csi: {driver: ` + exampleDriver + `, volumeHandle: $NAMESPACE}}}`)
		awaitVolume(c, c.Namespace, corev1.VolumeAvailable)
		createPodWith(c, "user", onOwnNodes, `volumes: [{name: scratch,
			ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}, `+ownVolume+`}}}}]`)
		awaitAttached(c, node, "kubernetes.io/csi/"+exampleDriver+"^"+c.Namespace)
		c.Delete(clustertest.Get[*corev1.Pod](c, "user"))
		clustertest.AwaitGone[*storagev1.VolumeAttachment](c, attachmentName(c.Namespace, exampleDriver, node))
	})
}

func TestVolumeInUseStaysUntilItsNodeIsOutOfService(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		a, b := ownNode(c, "a"), ownNode(c, "b")
		bindExampleDisk(c)
		first := createMounter(c, "first", a, claimed("data"))
		clustertest.Await(c, "first", isReady)
		clustertest.Edit(c, a, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", "true")
		})
		createMounter(c, "second", b, claimed("data"))
		c.AwaitEvent("second", "FailedAttachVolume") // by now the node knows that it is silent
		c.Delete(first, *metav1.NewDeleteOptions(0))
		clustertest.Holds(c, "", 3*time.Second, func(pods []*corev1.Pod) bool {
			return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == "second" && isReady(pod) })
		})
		clustertest.Get[*storagev1.VolumeAttachment](c, attachmentName(c.Namespace, exampleDriver, a))

		clustertest.Edit(c, a, func(node *corev1.Node) {
			node.Spec.Taints = append(node.Spec.Taints,
				corev1.Taint{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute})
		})
		clustertest.Await(c, "second", isReady)
	})
}

func TestLargerClaimIsLeftToAResizer(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		createClass(c, "provisioner: "+exampleDriver+", allowVolumeExpansion: true")
		bindExampleDisk(c)
		bindDisk(c, "ebs", "awsElasticBlockStore: {volumeID: vol-$NAMESPACE}")
		for name, want := range map[string]string{
			"data": "waiting for an external controller to expand this PVC",
			"ebs":  "CSI migration enabled for kubernetes.io/aws-ebs; waiting for external resizer to expand the pvc",
		} {
			clustertest.Edit(c, name, func(claim *corev1.PersistentVolumeClaim) {
				claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
			})
			event := c.AwaitEvent(name, "ExternalExpanding")
			expect(t, "event", event.Type+": "+event.Message, "Normal: "+want)
		}
		clustertest.Await(c, "ebs", func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Annotations["volume.kubernetes.io/storage-resizer"] == "ebs.csi.aws.com"
		})
	})
}
