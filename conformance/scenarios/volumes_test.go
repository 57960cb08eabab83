package scenarios_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// PersistentVolumes and StorageClasses are cluster-scoped, so their names begin with the scenario's namespace. The
// scenario's StorageClass has the name of that namespace.

const (
	readWriteOnce = "accessModes: [ReadWriteOnce]"
	inOwnClass    = "storageClassName: $NAMESPACE"
	ownVolume     = inOwnClass + ", " + readWriteOnce
)

func createVolume(c *clustertest.API, suffix, size, spec string) string {
	return c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume,
		metadata: {name: $NAMESPACE-%s, labels: {disk: %[1]s}},
		spec: {capacity: {storage: %s}, nfs: {server: nfs.invalid, path: /}, %s}}`, suffix, size, spec)).GetName()
}

func createClaim(c *clustertest.API, name, size, spec string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
		spec: {resources: {requests: {storage: %s}}, %s}}`, name, size, spec))
}

func createClass(c *clustertest.API, fields string) {
	c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NAMESPACE}, ` + fields + `}`)
}

func awaitClaim(c *clustertest.API, name string, phase corev1.PersistentVolumeClaimPhase) *corev1.PersistentVolumeClaim {
	return clustertest.Await(c, name, func(claim *corev1.PersistentVolumeClaim) bool { return claim.Status.Phase == phase })
}

func awaitVolume(c *clustertest.API, name string, phase corev1.PersistentVolumePhase) *corev1.PersistentVolume {
	return clustertest.Await(c, name, func(volume *corev1.PersistentVolume) bool { return volume.Status.Phase == phase })
}

func mounts(claim string) string {
	return "volumes: [{name: data, persistentVolumeClaim: {claimName: " + claim + "}}]"
}

func onlyAt(node string) string {
	return "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, " +
		"operator: In, values: [" + node + "]}]}]}}"
}

func TestClaimGetsTheSmallestVolumeThatSuits(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		for _, volume := range []string{
			createVolume(c, "small", "1Gi", ownVolume),
			createVolume(c, "block", "2Gi", ownVolume+", volumeMode: Block"),
			createVolume(c, "readonly", "2Gi", inOwnClass+", accessModes: [ReadOnlyMany]"),
			createVolume(c, "foreign", "2Gi", "storageClassName: $NAMESPACE-other, "+readWriteOnce),
			createVolume(c, "right", "3Gi", ownVolume),
			createVolume(c, "large", "4Gi", ownVolume),
		} {
			awaitVolume(c, volume, corev1.VolumeAvailable)
		}
		createClaim(c, "data", "2Gi", ownVolume)
		claim := awaitClaim(c, "data", corev1.ClaimBound)
		expect(t, "volume", claim.Spec.VolumeName, c.Namespace+"-right")
		expect(t, "capacity", claim.Status.Capacity.Storage().String(), "3Gi")
		expect(t, "annotations", fmt.Sprint(claim.Annotations),
			"map[pv.kubernetes.io/bind-completed:yes pv.kubernetes.io/bound-by-controller:yes]")
		volume := awaitVolume(c, claim.Spec.VolumeName, corev1.VolumeBound)
		expect(t, "claimRef", volume.Spec.ClaimRef.UID, claim.UID)
		expect(t, "the volume's annotations", fmt.Sprint(volume.Annotations), "map[pv.kubernetes.io/bound-by-controller:yes]")

		createClaim(c, "picky", "1Gi", ownVolume+", selector: {matchLabels: {disk: large}}")
		expect(t, "selected volume", awaitClaim(c, "picky", corev1.ClaimBound).Spec.VolumeName, c.Namespace+"-large")
	})
}

func TestPreboundClaimsAndVolumes(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		named := createVolume(c, "named", "1Gi", ownVolume)
		reserved := createVolume(c, "reserved", "5Gi", ownVolume+", claimRef: {namespace: $NAMESPACE, name: heir}")
		awaitVolume(c, named, corev1.VolumeAvailable)
		awaitVolume(c, reserved, corev1.VolumeAvailable)

		createClaim(c, "greedy", "2Gi", ownVolume+", volumeName: "+named)
		expect(t, "event", c.AwaitEvent("greedy", "VolumeMismatch").Message,
			fmt.Sprintf("Cannot bind to requested volume %q: requested PV is too small", named))
		createClaim(c, "heir", "1Gi", ownVolume)
		expect(t, "the heir's volume", awaitClaim(c, "heir", corev1.ClaimBound).Spec.VolumeName, reserved)
		createClaim(c, "first", "1Gi", ownVolume+", volumeName: "+named)
		expect(t, "annotations", fmt.Sprint(awaitClaim(c, "first", corev1.ClaimBound).Annotations),
			"map[pv.kubernetes.io/bind-completed:yes]")
		createClaim(c, "second", "1Gi", ownVolume+", volumeName: "+named)
		expect(t, "event", c.AwaitEvent("second", "FailedBinding").Message,
			fmt.Sprintf("volume %q already bound to a different claim.", named))
	})
}

func TestReleasedVolumeServesAgainOnceItsClaimRefIsCleared(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		volume := createVolume(c, "kept", "1Gi", ownVolume)
		awaitVolume(c, volume, corev1.VolumeAvailable)
		createClaim(c, "data", "1Gi", ownVolume)
		c.Delete(awaitClaim(c, "data", corev1.ClaimBound))
		awaitVolume(c, volume, corev1.VolumeReleased)

		createClaim(c, "data", "1Gi", ownVolume)
		expect(t, "event", c.AwaitEvent("data", "ProvisioningFailed").Message,
			fmt.Sprintf("storageclass.storage.k8s.io %q not found", c.Namespace))
		clustertest.Edit(c, volume, func(volume *corev1.PersistentVolume) {
			volume.Spec.ClaimRef, volume.Spec.PersistentVolumeReclaimPolicy = nil, corev1.PersistentVolumeReclaimDelete
		})
		c.Delete(awaitClaim(c, "data", corev1.ClaimBound))
		expect(t, "message", awaitVolume(c, volume, corev1.VolumeFailed).Status.Message,
			fmt.Sprintf("error getting deleter volume plugin for volume %q: no deletable volume plugin matched", volume))
	})
}

func TestStorageInUseIsProtected(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		volume := awaitVolume(c, createVolume(c, "used", "1Gi", ownVolume), corev1.VolumeAvailable)
		createClaim(c, "data", "1Gi", ownVolume)
		claim := awaitClaim(c, "data", corev1.ClaimBound)
		createPodWith(c, "user", mounts("data"))
		user := clustertest.Await(c, "user", isReady)

		c.Delete(volume)
		c.Delete(claim)
		clustertest.Holds(c, "", 3*time.Second, func(claims []*corev1.PersistentVolumeClaim) bool { return len(claims) == 1 })
		expect(t, "the volume's phase", clustertest.Get[*corev1.PersistentVolume](c, volume.Name).Status.Phase,
			corev1.VolumeBound)
		createPodWith(c, "latecomer", mounts("data"))
		awaitUnschedulable(c, "latecomer", `persistentvolumeclaim "data" is being deleted`)

		c.Delete(user)
		clustertest.AwaitGone[*corev1.PersistentVolumeClaim](c, "data")
		clustertest.AwaitGone[*corev1.PersistentVolume](c, volume.Name)
	})
}

func TestClaimIsLostWithItsVolume(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		volume := awaitVolume(c, createVolume(c, "doomed", "1Gi", ownVolume), corev1.VolumeAvailable)
		createClaim(c, "data", "1Gi", ownVolume)
		awaitClaim(c, "data", corev1.ClaimBound)
		c.Delete(volume)
		clustertest.Edit(c, volume.Name, func(volume *corev1.PersistentVolume) { volume.Finalizers = nil })
		awaitClaim(c, "data", corev1.ClaimLost)
		expect(t, "event", c.AwaitEvent("data", "ClaimLost").Message,
			"Bound claim has lost its PersistentVolume. Data on the volume is lost!")
	})
}

func TestPodFollowsItsVolume(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		ownNode(c, "a")
		home := ownNode(c, "b")
		createPodWith(c, "user", onOwnNodes, mounts("data"))
		awaitUnschedulable(c, "user", `persistentvolumeclaim "data" not found`)
		awaitVolume(c, createVolume(c, "local", "1Gi", inOwnClass+", accessModes: [ReadWriteOncePod], "+onlyAt(home)),
			corev1.VolumeAvailable)
		createClaim(c, "data", "1Gi", inOwnClass+", accessModes: [ReadWriteOncePod]")
		expect(t, "node", awaitNode(c, "user"), home)

		createPodWith(c, "next", onOwnNodes, mounts("data"))
		awaitUnschedulable(c, "next",
			"2 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use "+
				"by another pod")
		c.Delete(clustertest.Get[*corev1.Pod](c, "user"))
		expect(t, "the next Pod's node", awaitNode(c, "next"), home)
	})
}

func TestLateClaimTakesAVolumeWhereItsPodFits(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		full, roomy := ownNode(c, "full"), ownNode(c, "roomy")
		createClass(c, "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer")
		awaitVolume(c, createVolume(c, "snug", "1Gi", ownVolume+", "+onlyAt(full)), corev1.VolumeAvailable)
		createClaim(c, "data", "1Gi", ownVolume)
		c.AwaitEvent("data", "WaitForFirstConsumer")
		createPodAsking(c, "filler", "cpu: 4", "nodeName: "+full)

		createPodAsking(c, "user", "cpu: 1", onOwnNodes, mounts("data"))
		awaitUnschedulable(c, "user", "1 node(s) didn't find available persistent volumes to bind")
		wide := createVolume(c, "wide", "9Gi", ownVolume+", "+onlyAt(roomy))
		expect(t, "node", awaitNode(c, "user"), roomy)
		expect(t, "volume", awaitClaim(c, "data", corev1.ClaimBound).Spec.VolumeName, wide)
	})
}

// The test plays the provisioner.
func TestProvisionerIsToldTheNodeOfAnEphemeralVolume(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		ownNode(c, "a", "rack: a")
		allowed := ownNode(c, "b", "rack: b")
		createClass(c, `provisioner: example.com/disks, volumeBindingMode: WaitForFirstConsumer,
			allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [b]}]}]`)
		createPodWith(c, "user", onOwnNodes, `volumes: [{name: scratch, ephemeral: {volumeClaimTemplate:
			{metadata: {labels: {use: scratch}}, spec: {resources: {requests: {storage: 1Gi}}, `+ownVolume+`}}}}]`)
		claim := clustertest.Await(c, "user-scratch", func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Annotations["volume.kubernetes.io/storage-provisioner"] == "example.com/disks"
		})
		c.AwaitEvent(claim.Name, "ExternalProvisioning")
		pod := clustertest.Get[*corev1.Pod](c, "user")
		expect(t, "selected node", claim.Annotations["volume.kubernetes.io/selected-node"], allowed)
		expect(t, "label", claim.Labels["use"], "scratch")
		expect(t, "the Pod owns the claim", metav1.IsControlledBy(claim, pod), true)
		expect(t, "node without a volume", pod.Spec.NodeName, "")

		volume := createVolume(c, "made", "1Gi",
			fmt.Sprintf("%s, %s, claimRef: {namespace: $NAMESPACE, name: %s, uid: %q}", ownVolume, onlyAt(allowed),
				claim.Name, claim.UID))
		expect(t, "node", awaitNode(c, "user"), allowed)
		c.Delete(pod)
		awaitVolume(c, volume, corev1.VolumeReleased)
	})
}

func TestEphemeralVolumeLeavesAnothersClaimAlone(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		createClaim(c, "user-scratch", "1Gi", ownVolume)
		createPodWith(c, "user",
			`volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}, `+
				ownVolume+`}}}}]`)
		complaint := fmt.Sprintf("PVC %s/user-scratch was not created for pod %[1]s/user (pod is not owner)", c.Namespace)
		expect(t, "event", c.AwaitEvent("user", "FailedBinding").Message, "ephemeral volume scratch: "+complaint)
		awaitUnschedulable(c, "user", complaint)
	})
}
