package attachdetach_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/controllers/attachdetach"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

var defaults attachdetach.Options

func TestAVolumeMovesOnlyOnceItIsUnmountedAndDetached(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.mountOnA()
		f.wantEvent("first", `SuccessfulAttachVolume: AttachVolume.Attach succeeded for volume "disk"`)
		held := clustertest.Edit(f.Cluster, f.attachments()[0].Name, func(a *storagev1.VolumeAttachment) {
			a.Finalizers = []string{"external-attacher/disks-example-com"}
		})
		f.createPod("second", "b", usesClaim)
		f.wantEvent("second", `Multi-Attach error for volume "disk" Volume is already used by pod(s) first`)

		f.deletePod("first")
		f.wantEvent("second", "Volume is already exclusively attached to one node and can't be attached to another")
		f.Advance(time.Hour) // a healthy node has no time-out
		f.want("attachment to a", "a lists "+disk)
		f.use("a")
		f.want("attachment to a")
		clustertest.Edit(f.Cluster, held.Name, func(a *storagev1.VolumeAttachment) { a.Finalizers = nil })
		f.want("attachment to b")
	})
}

func TestWhatEachSortOfVolumeNeeds(t *testing.T) {
	const lun = `iscsi: {targetPortal: "192.0.2.1:3260", iqn: "iqn.2001-04.com.example:a", lun: 1}`
	run(t, defaults, func(f fixture) {
		f.Create(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: files}, spec: {attachRequired: false}}`)
		for i, tc := range []struct {
			// mode is empty for an inline volume.
			mode, source string
			// name is the unique name without its domain, and nodes has those that get the volume.
			name, nodes, event string
		}{
			{"ReadWriteMany", "csi: {driver: d, volumeHandle: h}", "csi/d^h", "ab", ""},
			{"ReadWriteOnce, ReadOnlyMany", "csi: {driver: d, volumeHandle: h}", "csi/d^h", "ab", ""},
			{"ReadWriteOncePod", "csi: {driver: d, volumeHandle: h}", "csi/d^h", "a", "Multi-Attach"},
			{"ReadWriteOnce", "csi: {driver: files, volumeHandle: h}", "", "", ""},
			{"ReadWriteOnce", "csi: {driver: local.setpoint.dev, volumeHandle: h}", "", "", ""},
			{"ReadWriteOnce", "nfs: {server: nfs.invalid, path: /}", "", "", ""},
			{"ReadWriteOnce", `awsElasticBlockStore: {volumeID: "aws://z/vol-1"}`, "csi/ebs.csi.aws.com^vol-1", "a", "Multi-Attach"},
			{"ReadWriteOnce", `awsElasticBlockStore: {volumeID: "aws://z/what"}`, "", "", "cannot be translated to CSI"},
			{"ReadWriteOnce", lun, "iscsi/192.0.2.1:3260:iqn.2001-04.com.example:a:1", "a", "Multi-Attach"},
			{"ReadWriteOnce", "fc: {targetWWNs: [w1, w2], lun: 2}", "fc/[w1 w2]:2", "a", "Multi-Attach"},
			{"ReadWriteOnce", "rbd: {monitors: [m], image: i}", "", "", "the volume plugin rbd has been removed"},
			{"", "csi: {driver: d}", "", "", ""},
			{"", "cinder: {volumeID: v}", "csi/cinder.csi.openstack.org^v", "a", "Multi-Attach"},
			{"", "gcePersistentDisk: {pdName: p, readOnly: true}",
				"csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/p", "ab", ""},
			{"", "fc: {wwids: [w]}", "fc/[w]", "ab", ""},
			{"", "flexVolume: {driver: example.com/flex}", "", "", "no flexVolume driver is called"},
		} {
			f.t.Log(tc.source)
			name, source := fmt.Sprint("case-", i), tc.source
			if tc.mode != "" {
				f.bind(name, tc.mode, tc.source)
				source = "persistentVolumeClaim: {claimName: " + name + "}"
			}
			f.createPod(name+"-a", "a", source)
			f.createPod(name+"-b", "b", source)
			f.attach()
			var attachments, entries []string
			for _, node := range tc.nodes {
				if strings.HasPrefix(tc.name, "csi/") {
					attachments = append(attachments, fmt.Sprintf("attachment to %c", node))
				}
				entries = append(entries, fmt.Sprintf("%c lists kubernetes.io/%s", node, tc.name))
			}
			f.want(append(attachments, entries...)...)
			f.wantEvent(name+"-b", tc.event)
			f.deletePod(name + "-b")
			f.deletePod(name + "-a")
			f.want()
		}
	})
}

func TestTwoVolumesForOneDiskAreOneVolume(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.mountOnA()
		f.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: other}}`)
		f.Settle()
		f.Namespace = "other"
		f.bind("alias", "ReadWriteOnce", "csi: {driver: disks.example.com, volumeHandle: disk}")
		f.createPod("second", "b", "persistentVolumeClaim: {claimName: alias}")
		f.want("attachment to a", "a lists "+disk)
		f.wantEvent("second", "Volume is already used by 1 pod(s) in different namespaces")
	})
}

func TestOnlyAFailedNodeLosesAVolumeInUse(t *testing.T) {
	abandon := func(f fixture) {
		f.mountOnA()
		f.setReady("a", corev1.ConditionUnknown)
		f.Advance(time.Hour)
		f.want("attachment to a", "a lists "+disk) // its Pod is still there
		f.deletePod("first")
	}
	t.Run("after the time-out, which a restart begins anew", func(t *testing.T) {
		run(t, defaults, func(f fixture) {
			abandon(f)
			f.Advance(5 * time.Minute)
			f.StopControllers()
			f.StartControllers()
			f.Advance(attachdetach.UnmountTimeout - time.Second)
			f.want("attachment to a", "a lists "+disk)
			f.Advance(2 * time.Second)
			f.want()
		})
	})
	t.Run("not if it has recovered, unseen", func(t *testing.T) {
		run(t, defaults, func(f fixture) {
			abandon(f)
			release := f.Lag("nodes")
			defer release()
			f.setReady("a", corev1.ConditionTrue)
			f.Advance(time.Hour)
			f.want("attachment to a", "a lists "+disk)
		})
	})
	t.Run("at once if it is out of service, whatever the flag says", func(t *testing.T) {
		run(t, attachdetach.Options{DisableForceDetachOnTimeout: true}, func(f fixture) {
			abandon(f)
			f.Advance(time.Hour)
			f.want("attachment to a", "a lists "+disk)
			clustertest.Edit(f.Cluster, "a", func(node *corev1.Node) {
				node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
			})
			f.want()
		})
	})
	t.Run("after the time-out if its Node is deleted", func(t *testing.T) {
		run(t, defaults, func(f fixture) {
			f.mountOnA()
			f.Delete(clustertest.Get[*corev1.Node](f.Cluster, "a"))
			f.Advance(time.Hour)
			f.deletePod("first")
			f.Advance(attachdetach.UnmountTimeout - time.Second)
			f.want("attachment to a")
			f.Advance(2 * time.Second)
			f.want()
		})
	})
}

func TestAVolumeInUseStaysWhileWatchesLag(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.mountOnA()
		f.use("a")
		// The controller sees that the Pod has gone, and neither its successor nor that the node has mounted the disk again.
		defer f.Lag("nodes")()
		f.use("a", disk)
		f.deletePod("first")
		defer f.Lag("pods")()
		f.createPod("second", "a", usesClaim)
		f.Advance(time.Hour)
		f.want("attachment to a", "a lists "+disk)
	})
}

func TestAVolumeIsNotOfferedAgainWhileItsDeletionMayBeOnItsWay(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.mountOnA()
		old := f.attachments()[0].UID
		stop := f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("delete", "volumeattachments") {
				return nil, faults.ErrLost
			}
			return r.Send()
		})
		f.use("a")
		f.deletePod("first")
		f.createPod("second", "a", usesClaim)
		f.use("a", disk)
		f.want("attachment to a")
		stop()
		f.Advance(time.Minute)
		f.attach()
		f.want("attachment to a", "a lists "+disk)
		controllertest.Want(f.t, "the old VolumeAttachment is back in use", f.attachments()[0].UID == old, false)
	})
}

func TestAVolumeOutlastsItsPersistentVolume(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.mountOnA()
		f.Delete(clustertest.Edit(f.Cluster, "disk", func(volume *corev1.PersistentVolume) { volume.Finalizers = nil }))
		f.use("a") // as a kubelet may report just after it has started
		f.bind("alias", "ReadWriteOnce", "csi: {driver: disks.example.com, volumeHandle: disk}")
		f.createPod("second", "b", "persistentVolumeClaim: {claimName: alias}")
		f.want("attachment to a", "a lists "+disk)
		f.deletePod("first")
		f.want("attachment to b")
	})
}

func TestPodsAreToldWhyTheirVolumeIsNotAttached(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.createPod("first", "a", usesClaim)
		f.Advance(2 * time.Minute)
		f.wantEvent("first", "timed out waiting for external-attacher of disks.example.com CSI driver to attach volume disk")
		f.answer(storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: "no slot is free"}})
		f.wantEvent("first", `FailedAttachVolume: AttachVolume.Attach failed for volume "disk" : no slot is free`)
		f.want("attachment to a")
		f.deletePod("first")
		f.want()
	})
}

func TestAnAttachmentThatIsLostIsMadeAgain(t *testing.T) {
	for flag, want := range map[bool]string{false: "attachment to a", true: "a lists " + disk} {
		t.Run(fmt.Sprint("sync disabled: ", flag), func(t *testing.T) {
			run(t, attachdetach.Options{DisableReconcileSync: flag}, func(f fixture) {
				f.mountOnA()
				f.Delete(f.attachments()[0])
				f.want(want)
			})
		})
	}
}

func TestShortPodsAndRefusedVolumesHoldUpNoOthers(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if !r.Is("create", "volumeattachments") {
				return r.Send()
			}
			body, err := io.ReadAll(r.Raw.Body)
			r.Raw.Body = io.NopCloser(bytes.NewReader(body))
			if err != nil || !bytes.Contains(body, []byte("cinder")) {
				return r.Send()
			}
			return faults.Refuse(apierrors.NewForbidden(storagev1.Resource("volumeattachments"), "", errors.New("not there")))
		})
		f.createPod("refused-1", "b", "cinder: {volumeID: v1}")
		f.createPod("refused-2", "b", "cinder: {volumeID: v2}")
		f.wantEvent("refused-2", "not there")
		for i := range 12 {
			name := fmt.Sprint("short-", i)
			f.createPod(name, "a", usesClaim)
			f.want("attachment to a")
			f.deletePod(name)
		}
	})
}

func TestWhatIsNotTheControllersIsLeftAlone(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.Create(`{apiVersion: v1, kind: Node, metadata: {name: unmanaged}}`)
		f.createPod("first", "unmanaged", usesClaim)
		f.Create(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: by-hand},
			spec: {attacher: disks.example.com, nodeName: a, source: {persistentVolumeName: disk}}}`)
		clustertest.EditStatus(f.Cluster, "a", func(node *corev1.Node) {
			node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "flexvolume-example.com/flex/a"}}
		})
		f.Advance(time.Hour)
		f.want("attachment to a", "a lists flexvolume-example.com/flex/a")
	})
}

// The expander is tested here, since a test binary of its own would cost more than this test.
func TestTheExpanderLeavesClaimsToTheirResizers(t *testing.T) {
	run(t, defaults, func(f fixture) {
		f.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: static}, provisioner: d, allowVolumeExpansion: true}`)
		f.bind("old", "ReadWriteOnce", "awsElasticBlockStore: {volumeID: vol-1}")
		for name, want := range map[string]struct{ event, resizer string }{
			"disk": {"waiting for an external controller to expand this PVC", ""},
			"old":  {"CSI migration enabled for kubernetes.io/aws-ebs; waiting for external resizer", "ebs.csi.aws.com"},
		} {
			controllertest.Want(f.t, "events before the change", len(f.Events(name)), 0)
			clustertest.Edit(f.Cluster, name, func(claim *corev1.PersistentVolumeClaim) {
				claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
			})
			f.wantEvent(name, "ExternalExpanding: "+want.event)
			claim := clustertest.Get[*corev1.PersistentVolumeClaim](f.Cluster, name)
			controllertest.Want(f.t, "resizer", claim.Annotations["volume.kubernetes.io/storage-resizer"], want.resizer)
		}
	})
}
