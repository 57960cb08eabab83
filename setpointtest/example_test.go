package setpointtest_test

import (
	"testing"
	"time"

	"github.com/setpoint/setpoint/setpointtest"
)

func ExampleRun() {
	var t *testing.T // the test's own

	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.Apply("testdata/deployment.yaml")
		c.Settle()
		c.WantCondition("deploy/web", "Available", "True")

		c.SilenceNode("node-1")
		c.Advance(6 * time.Minute)
		c.Settle()
		c.WantField("deploy/web", ".status.readyReplicas", "3")
	})
}

func ExampleOptions_Start() {
	var t *testing.T // the test's own

	c := setpointtest.Options{Listen: true}.Start(t)
	t.Setenv("KUBECONFIG", c.Kubeconfig()) // for the programs that the test runs
}
