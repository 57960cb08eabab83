package main

import (
	"testing"

	"github.com/setpoint/setpoint/setpointtest"
)

func TestFailedWritesAreRetried(t *testing.T) {
	t.Parallel()
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		start(c)
		c.Fail(setpointtest.Requests{Verb: "create", Resource: "deployments", Times: 3})
		c.Conflict(setpointtest.Requests{Resource: "apps/status", Times: 1})
		c.LoseResponse(setpointtest.Requests{Verb: "create", Resource: "secrets", Times: 1})
		c.Apply("testdata/app.yaml")
		c.Settle()
		c.WantCondition("app/a", "Ready", "True")
	})
}
