package provisioner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

const simulatedNode = `{apiVersion: v1, kind: Node,
	metadata: {name: a, labels: {setpoint.dev/simulated: "true", topology.kubernetes.io/zone: east}}}`

func storageClasses(c *clustertest.Cluster) func() []string {
	return func() (names []string) {
		for _, class := range clustertest.List[*storagev1.StorageClass](c, "") {
			names = append(names, class.Name)
		}
		return names
	}
}

func TestTheDefaultClassComesWithASimulatedNodeAndOnlyOnce(t *testing.T) {
	clustertest.Run(t, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: real}}`)
		controllertest.CreateClaim(c, "early", "")
		controllertest.CreateClaim(c, "opted-out", `storageClassName: ""`)
		controllertest.WantSettled(t, c, storageClasses(c))

		c.Create(simulatedNode)
		controllertest.WantSettled(t, c, storageClasses(c), "standard")
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Bound", "claim Pending", "volume Bound")

		c.Delete(clustertest.Get[*storagev1.StorageClass](c, "standard"))
		c.StopControllers()
		c.StartControllers()
		controllertest.WantSettled(t, c, storageClasses(c))
	})
}

func TestAnExistingDefaultClassStaysTheOnlyDefault(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/mine,
			metadata: {name: mine, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
		c.Create(simulatedNode)
		controllertest.WantSettled(t, c, storageClasses(c), "mine")
	})
}

func TestASimulatedVolumeFollowsItsClass(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		c.Create(simulatedNode)
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: kept},
			provisioner: setpoint.dev/simulated, allowVolumeExpansion: true,
			reclaimPolicy: Retain, volumeBindingMode: WaitForFirstConsumer,
			allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [r1]}]}]}`)
		controllertest.CreateClaim(c, "data", "storageClassName: kept")
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Pending")
		clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": "a"}
		})
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Bound", "volume Bound")

		claim := clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("5Gi")
			claim.Spec.VolumeAttributesClassName = new("fast")
		})
		controllertest.WantSettled(t, c, func() []string {
			volume, status := clustertest.Get[*corev1.PersistentVolume](c, claim.Spec.VolumeName).Spec,
				clustertest.Get[*corev1.PersistentVolumeClaim](c, "data").Status
			return []string{
				fmt.Sprint(volume.Capacity.Storage(), status.Capacity.Storage()), *status.CurrentVolumeAttributesClassName,
				fmt.Sprint(volume.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions),
			}
		}, "5Gi 5Gi", "fast", "[{setpoint.dev/simulated In [true]} {topology.kubernetes.io/zone In [east]} {rack In [r1]}]")

		c.Delete(claim)
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "volume Released")
		clustertest.Edit(c, claim.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
			volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		})
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c))
	})
}

func TestLocalVolumesAreRefusedKeptOrGivenUp(t *testing.T) {
	controllers := []string{"persistentvolume-binder", "local-provisioner", "pv-protection", "pvc-protection"}
	clustertest.Run(t, clustertest.Options{Controllers: controllers}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: setpoint.dev/simulated,
		  metadata: {name: standard, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
		c.Advance(time.Second)
		node := c.Create(`{apiVersion: v1, kind: Node,
			metadata: {name: a, labels: {setpoint.dev/local-volumes: "true", kubernetes.io/hostname: a}}}`)
		c.Settle()
		claim := func(name, spec string) *corev1.PersistentVolumeClaim {
			controllertest.CreateClaim(c, name, spec)
			clustertest.Edit(c, name, func(claim *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, "volume.kubernetes.io/selected-node", "a")
			})
			c.Settle()
			return clustertest.Get[*corev1.PersistentVolumeClaim](c, name)
		}
		claim("block", "volumeMode: Block")
		if !strings.Contains(c.AwaitEvent("block", "ProvisioningFailed").Message, "volumeMode Block") {
			t.Errorf("got the events %q", c.Events("block"))
		}

		kept := claim("kept", "") // the class of nodes that are gone is no longer the default
		c.Delete(clustertest.Edit(c, kept.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
			volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		}))
		c.Delete(kept)
		clustertest.AwaitGone[*corev1.PersistentVolume](c, kept.Spec.VolumeName)
		if annotations := clustertest.Get[*corev1.Node](c, "a").Annotations; len(annotations) > 0 {
			t.Errorf("the node is asked to erase a volume that is to be retained: %v", annotations)
		}

		lost := claim("lost", "")
		c.Delete(lost)
		c.Settle()
		clustertest.Get[*corev1.PersistentVolume](c, lost.Spec.VolumeName)
		c.Delete(node)
		clustertest.AwaitGone[*corev1.PersistentVolume](c, lost.Spec.VolumeName)
	})
}

func TestASimulatedVolumeWaitsForItsDataSource(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		phase := func(name string) corev1.PersistentVolumeClaimPhase {
			c.Settle()
			return clustertest.Get[*corev1.PersistentVolumeClaim](c, name).Status.Phase
		}
		wantPending := func(name, problem string) {
			t.Helper()
			controllertest.Want(t, name, phase(name), corev1.ClaimPending)
			want := `ProvisioningFailed: failed to provision volume with StorageClass "standard": ` + problem
			if events := c.Events(name); !slices.Contains(events, want) {
				t.Errorf("the events of %s are %q, want %q among them", name, events, want)
			}
		}
		clone := func(name, source string) {
			controllertest.CreateClaim(c, name, "dataSource: {kind: PersistentVolumeClaim, name: "+source+"}")
		}
		c.Create(simulatedNode)
		c.Settle()

		clone("clone", "source")
		wantPending("clone", `its dataSource, the PersistentVolumeClaim "source", does not exist`)
		controllertest.CreateClaim(c, "source", "storageClassName: late")
		wantPending("clone", `its dataSource, the PersistentVolumeClaim "source", is not Bound`)
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late},
			provisioner: setpoint.dev/simulated, allowVolumeExpansion: true}`)
		controllertest.Want(t, "clone", phase("clone"), corev1.ClaimBound)

		source := clustertest.Edit(c, "source", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
			claim.Finalizers = append(claim.Finalizers, "example.com/hold")
		})
		c.Settle()
		clone("small", "source")
		wantPending("small", `its dataSource, the PersistentVolumeClaim "source", has 2Gi, which is more than the clone requests`)
		c.Delete(source)
		wantPending("small", `its dataSource, the PersistentVolumeClaim "source", is being deleted`)

		controllertest.CreateClaim(c, "restored",
			"dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: monday}")
		wantPending("restored",
			"a dataSource of kind VolumeSnapshot.snapshot.storage.k8s.io is not supported, only a PersistentVolumeClaim")
		controllertest.CreateClaim(c, "populated", "dataSourceRef: {apiGroup: example.com, kind: Seed, name: clone}")
		wantPending("populated", "a dataSource of kind Seed.example.com is not supported, only a PersistentVolumeClaim")
	})
}
