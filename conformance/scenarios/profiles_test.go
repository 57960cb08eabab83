package scenarios_test

import (
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/scheduler"
	"github.com/setpoint/setpoint/internal/scheduler/config"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// profileScenario is scenario for a cluster with a scheduler that has the profiles of testdata/profiles.yaml.
// SCENARIOS_PROFILES says that the cluster of SCENARIOS_KUBECONFIG has one.
func profileScenario(t *testing.T, play func(t *testing.T, c *clustertest.API)) {
	t.Helper()
	if os.Getenv("SCENARIOS_KUBECONFIG") != "" {
		if os.Getenv("SCENARIOS_PROFILES") == "" {
			t.Skip("no scheduler runs with testdata/profiles.yaml")
		}
		scenario(t, play)
		return
	}
	t.Parallel()
	file, err := config.Load("testdata/profiles.yaml")
	must(t, err)
	options := clustertest.Options{
		Controllers: []string{"*", "-scheduler"}, Extra: []control.Runner{scheduler.New(file.Options, features.Set{})}, Nodes: 3,
	}
	clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
		play(t, clustertest.Visit(t, c.Config()))
	})
}

func TestEachProfileChoosesItsOwnNode(t *testing.T) {
	profileScenario(t, func(t *testing.T, c *clustertest.API) {
		nodes := map[string]string{}
		for load, requests := range map[string]string{"empty": "", "half": "cpu: 2, memory: 4Gi", "full": "cpu: 3500m, memory: 7Gi"} {
			nodes[load] = ownNode(c, load, "load: "+load)
			// The scheduler places these itself, and so cannot lag behind them.
			createPodAsking(c, "resident-"+load, requests, "schedulerName: packing",
				"nodeSelector: {scenario: $NAMESPACE, load: "+load+"}, tolerations: [{key: scenario, value: $NAMESPACE}]")
			awaitNode(c, "resident-"+load)
		}
		const prefersFull = `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
			[{weight: 1, preference: {matchExpressions: [{key: load, operator: In, values: [full]}]}}]}}`
		for _, test := range []struct{ profile, requests, spec, want string }{
			{"packing", "cpu: 10m, memory: 20Mi", "", "full"},
			{"half-full", "cpu: 10m, memory: 20Mi", "", "half"},
			{"weighted", "cpu: 10m, memory: 20Mi", prefersFull, "empty"},
			{"overcommitting", "cpu: 9", prefersFull, "full"},
		} {
			createPodAsking(c, test.profile, test.requests, onOwnNodes, "schedulerName: "+test.profile, test.spec)
			expect(t, test.profile, awaitNode(c, test.profile), nodes[test.want])
		}
	})
}

func TestDefaultConstraintsSpreadThePodsOfAService(t *testing.T) {
	profileScenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		node := ownNode(c, "rackless")
		createPodWith(c, "lone", onOwnNodes, "schedulerName: spreading")
		awaitNode(c, "lone")
		createPodWith(c, "web-0", onOwnNodes, "schedulerName: spreading")
		awaitUnschedulable(c, "web-0", "(missing required label)")
		clustertest.Edit(c, node, func(node *corev1.Node) { node.Labels["rack"] = "one" })
		expect(t, "the node", awaitNode(c, "web-0"), node)
	})
}
