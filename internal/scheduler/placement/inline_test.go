package placement_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestInlineVolumesConflictAndCountTowardAttachLimits(t *testing.T) {
	const (
		noDisk  = "node(s) had no available disk"
		tooMany = "node(s) exceed max volume count"
	)
	rbd := func(monitor string) string { return "rbd: {pool: p, image: i, monitors: [" + monitor + "]}" }
	for _, test := range []struct{ placed, pod, want string }{
		{"awsElasticBlockStore: {volumeID: vol-1, readOnly: true}", "awsElasticBlockStore: {volumeID: vol-1, readOnly: true}", noDisk},
		{"gcePersistentDisk: {pdName: d, readOnly: true}", "gcePersistentDisk: {pdName: d}", noDisk},
		{"gcePersistentDisk: {pdName: d, readOnly: true}", "gcePersistentDisk: {pdName: d, readOnly: true}", ""},
		{"gcePersistentDisk: {pdName: d}", "gcePersistentDisk: {pdName: e}", tooMany},
		{"gcePersistentDisk: {pdName: d}", "csi: {driver: pd.csi.storage.gke.io}", ""},
		{"iscsi: {iqn: q, lun: 0}", "iscsi: {iqn: q, lun: 1}", noDisk},
		{rbd("m1"), rbd("m1, m2"), noDisk},
		{rbd("m1"), rbd("m2"), ""},
		{"", "cinder: {volumeID: v}", "cinder.csi.openstack.org CSI driver is not installed on the node"},
	} {
		c := threeNodes(t, "")
		c.SetAttachLimits("a", []storagev1.CSINodeDriver{
			{Name: "pd.csi.storage.gke.io", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(1))}},
		})
		c.SetDriver("cinder.csi.openstack.org", storagev1.CSIDriverSpec{PreventPodSchedulingIfMissing: new(true)})
		c.Place(webPod(t, "placed", onA+"volumes: [{"+test.placed+"}]"), "a")
		got := outcome(c.Choose(webPod(t, "new", onlyA+"volumes: [{"+test.pod+"}]"), ""))
		if test.want == "" && got != "a" || test.want != "" && !strings.Contains(got, "1 "+test.want) {
			t.Errorf("%s beside %s: got %q, want %q", test.pod, test.placed, got, test.want)
		}
	}
}

func TestANodeMustDeclareTheFeaturesThatAPodNeeds(t *testing.T) {
	c := threeNodes(t, "")
	pod := webPod(t, "new", "containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]")
	if got, want := outcome(c.Choose(pod, "")), "0/3 nodes are available: 3 node(s) didn't match Pod's required features."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	c.SetNode(parse[corev1.Node](t,
		`{metadata: {name: b}, status: {allocatable: {pods: 1}, declaredFeatures: [RestartAllContainersOnContainerExits]}}`))
	if got := outcome(c.Choose(pod, "")); got != "b" {
		t.Errorf("got %q, want b", got)
	}
}

func TestAVolumeCountsUntilItIsDetached(t *testing.T) {
	c := threeNodes(t, "")
	c.SetAttachLimits("a", []storagev1.CSINodeDriver{
		{Name: "pd.csi.storage.gke.io", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(1))}},
	})
	c.SetVolume(parse[corev1.PersistentVolume](t, `{metadata: {name: left}, spec: {gcePersistentDisk: {pdName: left}}}`))
	left := parse[storagev1.VolumeAttachment](t, `{metadata: {name: x}, spec: {nodeName: a, source: {persistentVolumeName: left}}}`)
	pod := webPod(t, "new", onlyA+"volumes: [{gcePersistentDisk: {pdName: d}}]")
	c.SetAttachment(left)
	if got := outcome(c.Choose(pod, "")); !strings.Contains(got, "1 node(s) exceed max volume count") {
		t.Errorf("beside the attachment: got %q", got)
	}
	c.RemoveAttachment(left)
	if got := outcome(c.Choose(pod, "")); got != "a" {
		t.Errorf("without it: got %q", got)
	}
}
