package tainteviction_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestEachPodStaysAsLongAsItTolerates(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("taint-eviction-controller"), func(f controllertest.NodeFixture) {
		tolerating := func(name, tolerations string) { f.AddPod(name, "nodeName: a, tolerations: ["+tolerations+"]") }
		limit := func(key string, seconds int64) string {
			return fmt.Sprintf("{key: %q, operator: Exists, effect: NoExecute, tolerationSeconds: %d}", key, seconds)
		}
		f.AddNode("a", "")
		tolerating("always", "{operator: Exists}")
		tolerating("for-ages", limit("", 1<<62))
		tolerating("half", limit("x", 100))
		tolerating("negative", limit("", -1))
		tolerating("shortest", limit("x", 100)+", "+limit("y", 20))
		tolerating("spared", limit("", 100))
		f.At(10)
		clustertest.Edit(f, "a", func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{
				{Key: "x", Effect: "NoExecute", TimeAdded: new(metav1.Now())}, {Key: "y", Effect: "NoExecute"},
			}
		})
		f.At(20)
		tolerating("late", limit("", 20))
		f.At(29.999)
		f.Want("deleted Pods", f.DeletedPods(), "[half negative]")
		f.At(30)
		f.Want("deleted Pods", f.DeletedPods(), "[half negative shortest]")
		f.At(40)
		clustertest.Edit(f, "a", func(node *corev1.Node) { node.Spec.Taints = nil })
		f.At(200)
		f.Want("deleted Pods", f.DeletedPods(), "[half late negative shortest]")
		f.Want("events", f.Events("late"), "[TaintManagerEviction: Marking for deletion Pod default/late]")
		f.Want("events", f.Events("spared"), "[TaintManagerEviction: Cancelling deletion of Pod default/spared]")
	})
}
