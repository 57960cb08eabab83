package explain_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAVolumeThatIsNotAttached(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		onNode := func(name, node, volume string) {
			c.Create(pod(name, template{
				spec: "nodeName: " + node + ", " + volume, container: "volumeMounts: [{name: data, mountPath: /data}]",
			}))
			c.Advance(time.Minute)
		}
		want := func(name string, cause explain.Cause, text string) {
			t.Helper()
			report := c.why("pod/" + name)
			if got := report.Findings[0].Cause; got != cause {
				t.Errorf("the cause for %s is %q, want %s", name, got, cause)
			}
			wantText(t, report.Findings[0].Summary+"\n"+report.Findings[0].Advice, text)
		}
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		onNode("first", "node-1", mountsClaim)
		onNode("second", "node-2", mountsClaim)
		want("second", explain.MultiAttach,
			"Pending on node-2: its volume pvc-… serves one node at a time, and is attached to node-1 for the Pod first…Recreate")

		c.silence("node-1")
		c.Delete(clustertest.Get[*corev1.Pod](c, "first"), *metav1.NewDeleteOptions(0))
		c.Advance(time.Minute)
		want("second", explain.MultiAttach, "attached to node-1; that node is not ready…kubectl taint node node-1")

		c.Create(`{apiVersion: v1, kind: Node,
			metadata: {name: real, annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}},
			status: {conditions: [{type: Ready, status: "True"}]}}`)
		c.Create(pod("third", template{
			spec:      "nodeName: real, volumes: [{name: data, awsElasticBlockStore: {volumeID: vol-1}}]",
			container: "volumeMounts: [{name: data, mountPath: /data}]",
		}))
		c.Advance(time.Second)
		want("third", "", "ebs.csi.aws.com has yet to attach its volume")
	})
}
