package main

import (
	"testing"
	"time"

	"github.com/setpoint/setpoint/setpointtest"
	"github.com/setpoint/setpoint/setpointtest/crtest"
)

func start(c *setpointtest.Cluster) *setpointtest.Operator {
	c.Apply("config/crd", "config/rbac", "config/webhook")
	return crtest.Start(c, crtest.Options{Scheme: scheme, As: "system/app", Setup: setup})
}

func TestTheTokenIsRotatedDaily(t *testing.T) {
	t.Parallel()
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		op := start(c)
		c.Apply("testdata/app.yaml")
		c.Settle()
		c.WantCondition("app/a", "Ready", "True")

		c.Advance(24 * time.Hour)
		c.WantEvent("app/a", "Rotated")
		c.WantNoWrites(op.Restart)
		c.WantCondition("app/a", "Ready", "True")
	})
}

func TestWebhooks(t *testing.T) {
	t.Parallel()
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		start(c)
		c.Apply("testdata/app.yaml")
		c.WantField("app/a", ".spec.replicas", "2")
		c.WantRefused(`{apiVersion: example.setpoint.dev/v1, kind: App, metadata: {name: b}, spec: {image: nginx}}`, "must name a version")
	})
}

func TestABrokenImageIsNotReady(t *testing.T) {
	t.Parallel()
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		start(c)
		c.CrashImage("nginx:broken")
		c.Apply("testdata/app.yaml")
		c.Settle()
		c.Patch("app/a", "spec: {image: 'nginx:broken'}")
		c.Settle()
		c.WantCondition("app/a", "Ready", "False")
		c.WantField("deploy/a", ".status.availableReplicas", "2")
	})
}

func TestNoFaultChangesTheOutcome(t *testing.T) {
	t.Parallel()
	setpointtest.Sweep(t, func(_ *testing.T, c *setpointtest.Cluster) {
		start(c)
		c.Apply("testdata/app.yaml")
	})
}
