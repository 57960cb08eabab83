package admission_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const zonedNode = `{apiVersion: v1, kind: Node, status: {capacity: {cpu: 4, memory: 4Gi}},
  metadata: {name: a, labels: {topology.kubernetes.io/zone: z, topology.kubernetes.io/region: r, other: x}}}`

func TestAPodGetsItsNodesTopology(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(zonedNode)
		createPod(c, "name: later, labels: {topology.kubernetes.io/zone: wrong}", "", "")
		clustertest.EditStatus(c, "later", func(p *corev1.Pod) { p.Status.NominatedNodeName = "a" })
		must(t, c.Client.CoreV1().Pods("default").Bind(t.Context(),
			parse[corev1.Binding](t, `{metadata: {name: later}, target: {name: a}}`), metav1.CreateOptions{}))
		for _, pod := range []*corev1.Pod{createPod(c, "name: placed", "nodeName: a", ""), clustertest.Get[*corev1.Pod](c, "later")} {
			wantYAML(t, pod.Labels, `{topology.kubernetes.io/zone: z, topology.kubernetes.io/region: r}`)
			wantYAML(t, pod.Status.NominatedNodeName, `""`)
		}
	})
}

func TestAResizeMustSuitTheNode(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(zonedNode)
		createPod(c, "name: p", "nodeName: a, resources: {requests: {cpu: 2}}", "")
		resize := func(cpu, want string) {
			t.Helper()
			_, err := clustertest.TryEdit(c, "p", "resize", func(p *corev1.Pod) {
				p.Spec.Resources.Requests[corev1.ResourceCPU] = resource.MustParse(cpu)
			})
			expectOutcome(t, err, want)
		}
		resize("3", "requires features InPlacePodLevelResourcesVerticalScaling")
		clustertest.EditStatus(c, "a", func(n *corev1.Node) {
			n.Status.DeclaredFeatures = []string{"InPlacePodLevelResourcesVerticalScaling"}
		})
		resize("5", "cpu, requested: 5, allocatable: 4")
		resize("4", "")
	})
}
