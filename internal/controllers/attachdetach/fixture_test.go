package attachdetach_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/controllers/attachdetach"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	disk      = "kubernetes.io/csi/disks.example.com^disk"
	usesClaim = "persistentVolumeClaim: {claimName: disk}"
)

// In a fixture the test plays the kubelets of the nodes a and b, and the attacher.
type fixture struct {
	*clustertest.Cluster
	t *testing.T
}

// run starts with the ReadWriteOnce volume and claim "disk".
func run(t *testing.T, o attachdetach.Options, test func(f fixture)) {
	t.Parallel()
	opts := clustertest.Options{
		Controllers: []string{"persistentvolume-binder", "persistentvolume-expander", "serviceaccount"},
		Extra:       attachdetach.Runners(o),
	}
	clustertest.RunWith(t, clustertest.ClientGo, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		f := fixture{c, t}
		for _, name := range []string{"a", "b"} {
			c.Create(`{apiVersion: v1, kind: Node, status: {conditions: [{type: Ready, status: "True"}]},
				metadata: {name: ` + name + `, annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}}}`)
		}
		f.bind("disk", "ReadWriteOnce", "csi: {driver: disks.example.com, volumeHandle: disk}")
		test(f)
	})
}

// bind creates a volume and its claim, both of the name.
func (f fixture) bind(name, mode, source string) {
	f.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
		spec: {storageClassName: static, capacity: {storage: 1Gi}, accessModes: [%s], %s}}`, name, mode, source))
	f.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
		spec: {storageClassName: static, volumeName: %[1]s, accessModes: [%s], resources: {requests: {storage: 1Gi}}}}`, name, mode))
	f.Settle()
}

func (f fixture) createPod(name, node, source string) {
	f.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s},
		spec: {nodeName: %s, containers: [{name: c, image: i}], volumes: [{name: data, %s}]}}`, name, node, source))
	f.Settle()
}

func (f fixture) deletePod(name string) {
	f.Delete(clustertest.Get[*corev1.Pod](f.Cluster, name), *metav1.NewDeleteOptions(0))
	f.Settle()
}

func (f fixture) attachments() []*storagev1.VolumeAttachment {
	return clustertest.List[*storagev1.VolumeAttachment](f.Cluster, "")
}

// answer sets the status of every VolumeAttachment.
func (f fixture) answer(status storagev1.VolumeAttachmentStatus) {
	for _, attachment := range f.attachments() {
		clustertest.EditStatus(f.Cluster, attachment.Name, func(a *storagev1.VolumeAttachment) { a.Status = status })
	}
	f.Settle()
}

func (f fixture) attach() { f.answer(storagev1.VolumeAttachmentStatus{Attached: true}) }

func (f fixture) use(node string, volumes ...corev1.UniqueVolumeName) {
	clustertest.EditStatus(f.Cluster, node, func(node *corev1.Node) { node.Status.VolumesInUse = volumes })
	f.Settle()
}

func (f fixture) setReady(node string, status corev1.ConditionStatus) {
	clustertest.EditStatus(f.Cluster, node, func(node *corev1.Node) { node.Status.Conditions[0].Status = status })
	f.Settle()
}

// mountOnA has the Pod "first" use the disk on the node a.
func (f fixture) mountOnA() {
	f.t.Helper()
	f.createPod("first", "a", usesClaim)
	f.use("a", disk)
	f.attach()
	f.want("attachment to a", "a lists "+disk)
}

// want compares the VolumeAttachments, and then the nodes' volumesAttached.
func (f fixture) want(want ...string) {
	f.t.Helper()
	f.Settle()
	var got []string
	for _, attachment := range f.attachments() {
		got = append(got, "attachment to "+attachment.Spec.NodeName)
	}
	slices.Sort(got)
	for _, node := range clustertest.List[*corev1.Node](f.Cluster, "") {
		for _, attached := range node.Status.VolumesAttached {
			got = append(got, fmt.Sprintf("%s lists %s", node.Name, attached.Name))
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("got %q, want %q", got, want)
	}
}

func (f fixture) wantEvent(about, text string) {
	f.t.Helper()
	f.Settle()
	if events := strings.Join(f.Events(about), "\n"); !strings.Contains(events, text) {
		f.t.Errorf("%s has no event %q among:\n%s", about, text, events)
	}
}
