// Package scenarios_test holds black-box scenarios for the controllers and the scheduler, which any
// Kubernetes cluster with three or more simulated nodes must pass. Its controllers must give nodes a range of each
// family, and clean up legacy tokens after a second, as conformance/checks/scenarios.sh has them do.
//
// Each runs on a new Setpoint in virtual time. With SCENARIOS_KUBECONFIG they all run at once on that
// cluster instead, each in a namespace of its own.
package scenarios_test

import (
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func scenario(t *testing.T, play func(t *testing.T, c *clustertest.API)) {
	t.Helper()
	t.Parallel()
	visit(t, play)
}

// scenarioAlone is for a scenario that changes what others depend on, and changes it back. On a shared cluster it has
// ended before the parallel ones begin.
func scenarioAlone(t *testing.T, play func(t *testing.T, c *clustertest.API)) {
	t.Helper()
	if os.Getenv("SCENARIOS_KUBECONFIG") == "" {
		t.Parallel()
	}
	visit(t, play)
}

func visit(t *testing.T, play func(t *testing.T, c *clustertest.API)) {
	t.Helper()
	kubeconfig := os.Getenv("SCENARIOS_KUBECONFIG")
	if kubeconfig == "" {
		ranges, err := registry.ParseServiceRanges("10.96.0.0/16,fd00:10:96::/112", "")
		must(t, err)
		tuning := builtin.DefaultTuning()
		tuning.TokenCleanUpPeriod = time.Second
		options := clustertest.Options{Nodes: 3, Ranges: ranges, Tuning: &tuning}
		clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
			c.ForbidBadWrites()
			play(t, clustertest.Visit(t, c.Config()))
		})
		return
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	play(t, clustertest.Visit(t, config))
}

// skipOnUpstream is for a case that docs/compatibility.md lists as a fault of upstream.
func skipOnUpstream(t *testing.T, fault string) {
	t.Helper()
	if os.Getenv("SCENARIOS_UPSTREAM") != "" {
		t.Skip("upstream " + fault)
	}
}

// onOwnNodes goes into a Pod's spec, in flow style, to keep it to the nodes that ownNode made.
const onOwnNodes = `nodeSelector: {scenario: $NAMESPACE}, tolerations: [{key: scenario, value: $NAMESPACE}]`

// ownNode adds a simulated node that takes only this scenario's Pods, and returns its name once it is ready.
// It has 4 CPUs and 8 GiB. Each label is "key: value".
func ownNode(c *clustertest.API, suffix string, labels ...string) string {
	name := c.Namespace + "-" + suffix
	labels = append(labels, `setpoint.dev/simulated: "true"`, "scenario: $NAMESPACE", "kubernetes.io/hostname: "+name)
	c.Create(`{apiVersion: v1, kind: Node, metadata: {name: ` + name + `, labels: {` + strings.Join(labels, ", ") + `}},
		spec: {taints: [{key: scenario, value: $NAMESPACE, effect: NoSchedule}]},
		status: {capacity: &room {cpu: 4, memory: 8Gi, pods: 110}, allocatable: *room}}`)
	clustertest.Await(c, name, func(node *corev1.Node) bool {
		return len(node.Spec.Taints) == 1 && len(node.Status.Conditions) > 0
	})
	return name
}

// isReady is true of a Pod that is ready and not on its way out.
func isReady(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && podstate.Ready(pod) }

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
