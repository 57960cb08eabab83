package crtest_test

import (
	"testing"

	"github.com/setpoint/setpoint/setpointtest"
	"github.com/setpoint/setpoint/setpointtest/crtest"
)

func ExampleStart() {
	var t *testing.T         // the test's own
	setup := widgets{}.setup // adds the operator's controllers and webhooks to a manager

	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.Apply("config/crd", "config/rbac", "config/webhook")
		op := crtest.Start(c, crtest.Options{As: "system/controller-manager", Setup: setup})
		c.Apply("config/samples")
		c.Settle()
		c.WantCondition("widget/sample", "Ready", "True")
		c.WantNoWrites(op.Restart)
	})
}
