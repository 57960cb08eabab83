package controllertest

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// NodeFixture is a cluster in which the test acts as the kubelets, and gives times in seconds since Start.
type NodeFixture struct {
	*clustertest.Cluster
	T     *testing.T
	Start time.Time
}

// RunNodes runs test on a NodeFixture with the embedded feed.
func RunNodes(t *testing.T, opts clustertest.Options, test func(f NodeFixture)) {
	t.Helper()
	RunNodesWith(t, clustertest.Embedded, opts, test)
}

// RunNodesWith runs test on a NodeFixture with the given feed. The test starts on a whole second.
func RunNodesWith(t *testing.T, feed clustertest.Feed, opts clustertest.Options, test func(f NodeFixture)) {
	t.Helper()
	clustertest.RunWith(t, feed, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		start := time.Now().Truncate(time.Second).Add(time.Second)
		c.Advance(time.Until(start))
		test(NodeFixture{c, t, start})
	})
}

// Only selects the named controllers, and the one that creates the ServiceAccount which Pods need.
func Only(controllers ...string) clustertest.Options {
	return clustertest.Options{Controllers: append(controllers, "serviceaccount")}
}

// At advances the clock to a number of seconds after Start.
func (f NodeFixture) At(second float64) {
	f.Advance(time.Until(f.Start.Add(time.Duration(second * float64(time.Second)))))
}

// Want compares two values by how they print.
func (f NodeFixture) Want(what string, got, want any) {
	f.T.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.T.Errorf("after %v, %s: got %v, want %v", time.Since(f.Start), what, got, want)
	}
}

// Restart restarts the controllers, which lose their memory.
func (f NodeFixture) Restart() {
	f.StopControllers()
	f.StartControllers()
}

// AddNode creates a ready Node, with labels in YAML flow style.
func (f NodeFixture) AddNode(name, labels string) {
	f.Create(`{apiVersion: v1, kind: Node, metadata: {name: ` + name + `, labels: {` + labels + `}},
		status: {conditions: [{type: Ready, status: "True"}]}}`)
}

// Node returns a Node.
func (f NodeFixture) Node(name string) *corev1.Node { return clustertest.Get[*corev1.Node](f, name) }

// SetNodeReady posts a Ready condition for nodes, as their kubelets would.
func (f NodeFixture) SetNodeReady(status corev1.ConditionStatus, nodes ...string) {
	for _, name := range nodes {
		clustertest.EditStatus(f, name, func(node *corev1.Node) {
			node.Status.Conditions = []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.Now(), LastHeartbeatTime: metav1.Now()},
			}
		})
	}
}

// AddPod creates a running and ready Pod, with more fields of its spec in YAML flow style.
func (f NodeFixture) AddPod(name, spec string) {
	f.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `},
		spec: {containers: [{name: c, image: i}], ` + spec + `}}`)
	f.SetPodReady(name)
}

// SetPodReady reports a Pod as running and ready.
func (f NodeFixture) SetPodReady(name string) {
	clustertest.EditStatus(f, name, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue},
		}
	})
}

// Pods returns the names of the Pods that match a predicate.
func (f NodeFixture) Pods(such func(*corev1.Pod) bool) (names []string) {
	for _, pod := range clustertest.List[*corev1.Pod](f, "") {
		if such(pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// DeletedPods returns the names of the terminating Pods.
func (f NodeFixture) DeletedPods() []string {
	return f.Pods(func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}
