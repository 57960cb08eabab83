package controllers_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

var storageOnly = clustertest.Options{Controllers: []string{"persistentvolume-binder", "simulated-provisioner", "pv-protection", "pvc-protection"}}

const simulatedNode = `{apiVersion: v1, kind: Node, metadata: {name: a, labels: {setpoint.dev/simulated: "true", topology.kubernetes.io/zone: east}}}`

func createStorageClaim(c *clustertest.Cluster, name, spec string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, %s}}`, name, spec))
}

func createStaticVolume(c *clustertest.Cluster, name, spec string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
		spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}, %s}}`, name, spec))
}

func storageClasses(c *clustertest.Cluster) func() []string {
	return func() (names []string) {
		for _, class := range clustertest.List[*storagev1.StorageClass](c, "") {
			names = append(names, class.Name)
		}
		return names
	}
}

// storagePhases has those of the claims, and then those of the volumes.
func storagePhases(c *clustertest.Cluster) func() []string {
	return func() (phases []string) {
		for _, claim := range clustertest.List[*corev1.PersistentVolumeClaim](c, "") {
			phases = append(phases, "claim "+string(claim.Status.Phase))
		}
		for _, volume := range clustertest.List[*corev1.PersistentVolume](c, "") {
			phases = append(phases, "volume "+string(volume.Status.Phase))
		}
		return phases
	}
}

func TestTheDefaultClassComesWithASimulatedNodeAndOnlyOnce(t *testing.T) {
	clustertest.Run(t, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: real}}`)
		createStorageClaim(c, "early", "")
		createStorageClaim(c, "opted-out", `storageClassName: ""`)
		wantSettled(t, c, storageClasses(c))

		c.Create(simulatedNode)
		wantSettled(t, c, storageClasses(c), "standard")
		wantSettled(t, c, storagePhases(c), "claim Bound", "claim Pending", "volume Bound")

		c.Delete(clustertest.Get[*storagev1.StorageClass](c, "standard"))
		c.StopControllers()
		c.StartControllers()
		wantSettled(t, c, storageClasses(c))
	})
}

func TestAnExistingDefaultClassGetsNoRival(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/mine,
			metadata: {name: mine, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
		c.Create(simulatedNode)
		wantSettled(t, c, storageClasses(c), "mine")
	})
}

func TestASimulatedVolumeFollowsItsClass(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		c.Create(simulatedNode)
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: kept}, provisioner: setpoint.dev/simulated, allowVolumeExpansion: true,
			reclaimPolicy: Retain, volumeBindingMode: WaitForFirstConsumer, allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [r1]}]}]}`)
		createStorageClaim(c, "data", "storageClassName: kept")
		wantSettled(t, c, storagePhases(c), "claim Pending")
		clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": "a"}
		})
		wantSettled(t, c, storagePhases(c), "claim Bound", "volume Bound")

		claim := clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage], claim.Spec.VolumeAttributesClassName = resource.MustParse("5Gi"), new("fast")
		})
		wantSettled(t, c, func() []string {
			volume, status := clustertest.Get[*corev1.PersistentVolume](c, claim.Spec.VolumeName).Spec, clustertest.Get[*corev1.PersistentVolumeClaim](c, "data").Status
			return []string{
				fmt.Sprint(volume.Capacity.Storage(), status.Capacity.Storage()), *status.CurrentVolumeAttributesClassName,
				fmt.Sprint(volume.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions),
			}
		}, "5Gi 5Gi", "fast", "[{setpoint.dev/simulated In [true]} {topology.kubernetes.io/zone In [east]} {rack In [r1]}]")

		c.Delete(claim)
		wantSettled(t, c, storagePhases(c), "volume Released")
		clustertest.Edit(c, claim.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
			volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		})
		wantSettled(t, c, storagePhases(c))
	})
}

func TestALaggingWatchBindsNoVolumeTwice(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		createStaticVolume(c, "only", "")
		c.Settle()
		release := c.Lag("persistentvolumes")
		createStorageClaim(c, "first", "")
		c.Settle()
		createStorageClaim(c, "second", "")
		c.Advance(time.Minute)
		release()
		wantSettled(t, c, storagePhases(c), "claim Bound", "claim Pending", "volume Bound")
	})
}

func TestALaggingWatchReleasesAndLosesNothing(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		release := c.Lag("persistentvolumeclaims")
		createStorageClaim(c, "unseen", "")
		createStaticVolume(c, "made", fmt.Sprintf("claimRef: {namespace: default, name: unseen, uid: %q}", clustertest.Get[*corev1.PersistentVolumeClaim](c, "unseen").UID))
		c.Advance(time.Minute)
		wantSettled(t, c, storagePhases(c), "claim Pending", "volume Pending")
		release()
		wantSettled(t, c, storagePhases(c), "claim Bound", "volume Bound")

		release = c.Lag("persistentvolumes")
		createStaticVolume(c, "restored", "")
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: restored, annotations: {pv.kubernetes.io/bind-completed: "yes"}},
			spec: {volumeName: restored, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		c.Advance(time.Minute)
		wantSettled(t, c, storagePhases(c), "claim Pending", "claim Bound", "volume Bound", "volume Pending")
		release()
		wantSettled(t, c, storagePhases(c), "claim Bound", "claim Bound", "volume Bound", "volume Bound")
	})
}

func TestAVolumeReservedInVainIsFreed(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		createStaticVolume(c, "first", "")
		c.Settle()
		var late func() (*http.Response, error)
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if !r.Is("update", "persistentvolumes") || r.Name != "first" {
				return r.Send()
			}
			late = r.Send
			return nil, faults.ErrLost
		})
		createStorageClaim(c, "data", "")
		c.Settle()
		createStaticVolume(c, "second", "claimRef: {namespace: default, name: data}")
		c.Advance(10 * time.Second) // the first write stays in doubt for a while
		wantSettled(t, c, storagePhases(c), "claim Bound", "volume Available", "volume Bound")
		stop()

		response, err := late()
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("the late write got %v, %v", response, err)
		}
		_ = response.Body.Close()
		c.Settle()
		if volume := clustertest.Get[*corev1.PersistentVolume](c, "first"); volume.Spec.ClaimRef != nil || len(volume.Annotations) > 0 {
			t.Errorf("the volume still has %v and %v", volume.Spec.ClaimRef, volume.Annotations)
		}
	})
}

func TestALostProtectionIsRestored(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, storageOnly, func(t *testing.T, c *clustertest.Cluster) {
		createStorageClaim(c, "data", "")
		clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) { claim.Finalizers = nil })
		wantSettled(t, c, func() []string { return clustertest.Get[*corev1.PersistentVolumeClaim](c, "data").Finalizers }, "kubernetes.io/pvc-protection")
	})
}

func TestLocalVolumesAreRefusedKeptOrGivenUp(t *testing.T) {
	controllers := []string{"persistentvolume-binder", "local-provisioner", "pv-protection", "pvc-protection"}
	clustertest.Run(t, clustertest.Options{Controllers: controllers}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: setpoint.dev/simulated,
		  metadata: {name: standard, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
		c.Advance(time.Second)
		node := c.Create(`{apiVersion: v1, kind: Node, metadata: {name: a, labels: {setpoint.dev/local-volumes: "true", kubernetes.io/hostname: a}}}`)
		c.Settle()
		claim := func(name, spec string) *corev1.PersistentVolumeClaim {
			createStorageClaim(c, name, spec)
			clustertest.Edit(c, name, func(claim *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, "volume.kubernetes.io/selected-node", "a")
			})
			c.Settle()
			return clustertest.Get[*corev1.PersistentVolumeClaim](c, name)
		}
		if claim("block", "volumeMode: Block"); !strings.Contains(c.AwaitEvent("block", "ProvisioningFailed").Message, "volumeMode Block") {
			t.Errorf("got the events %q", c.Events("block"))
		}

		kept := claim("kept", "") // the class of nodes that are gone is no longer the default
		c.Delete(clustertest.Edit(c, kept.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
			volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		}))
		c.Delete(kept)
		clustertest.AwaitGone[*corev1.PersistentVolume](c, kept.Spec.VolumeName)
		if errands := clustertest.Get[*corev1.Node](c, "a").Annotations; len(errands) > 0 {
			t.Errorf("the node is asked to erase a volume that is to be retained: %v", errands)
		}

		lost := claim("lost", "")
		c.Delete(lost)
		c.Settle()
		clustertest.Get[*corev1.PersistentVolume](c, lost.Spec.VolumeName)
		c.Delete(node)
		clustertest.AwaitGone[*corev1.PersistentVolume](c, lost.Spec.VolumeName)
	})
}
