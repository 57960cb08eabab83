// Package setpointtest gives a test a whole Kubernetes cluster of its own: API server, controllers,
// scheduler and simulated nodes, inside the test's process.
//
// [Run] runs it in virtual time, together with the operator under test. A day then takes seconds, and
// "nothing more will happen" is a fact that [Cluster.Settle] can check. [Start] runs it in real time.
// [Sweep] reruns a test with a fault at each of the operator's writes. Tests may run in parallel.
//
// Objects are named as kubectl names them: "deploy/web", or "NAMESPACE/deploy/web" outside the default
// namespace. Package crtest starts a controller-runtime manager. docs/testing.md is the guide.
package setpointtest

import (
	"testing"
	"time"
)

// Options describe a test's cluster. The zero value has all controllers and three nodes.
type Options struct {
	// Nodes is the number of simulated nodes, as in new(0). Nil means 3.
	Nodes *int
	// Controllers selects controllers, as in {"*", "-deployment"} or {"none"}. Nil means all.
	Controllers []string
	// Listen serves HTTPS on a loopback port too, for [Cluster.Kubeconfig]. It needs real time.
	Listen bool
	// StuckAfter is for how much real time virtual time may stand still. The default is 10 s.
	StuckAfter time.Duration
	// SweepRuns is how many faults a sweep tries at most. The default is 100.
	SweepRuns int
}

// TB is what a cluster needs of a test. A *testing.T has it, and so has Ginkgo's GinkgoT().
type TB interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Run is [Options.Run] with the defaults.
func Run(t *testing.T, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	Options{}.Run(t, test)
}

// Run calls test with a new cluster, in virtual time.
//
// The test and all that it starts run in a [testing/synctest] bubble, whose clock starts in the year 2000
// and moves only while everything waits. So they must open no socket, and the test cannot call t.Run or
// t.Parallel: do that before Run. If the clock gets stuck, the test fails and names the culprit.
func (o Options) Run(t *testing.T, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	o.inBubble(t, t, func(t *testing.T, start func(TB) *Cluster) {
		t.Helper()
		c := start(t)
		t.Cleanup(func() { c.finish(t.Failed()) })
		test(t, c)
	})
}

// RunSpec is [Options.RunSpec] with the defaults.
func RunSpec(suite *testing.T, spec TB, test func(c *Cluster)) {
	spec.Helper()
	Options{}.RunSpec(suite, spec, test)
}

// RunSpec is Run for a Ginkgo spec. Suite is the T that RunSpecs was given, and spec is GinkgoT().
func (o Options) RunSpec(suite *testing.T, spec TB, test func(c *Cluster)) {
	spec.Helper()
	// Ginkgo fails a spec by a panic, which must reach it on the spec's own goroutine.
	failure := make(chan any, 1)
	o.inBubble(suite, spec, func(_ *testing.T, start func(TB) *Cluster) {
		defer func() { failure <- recover() }()
		c, failed := start(spec), true
		defer func() { c.finish(failed) }()
		test(c)
		failed = false
	})
	if cause := <-failure; cause != nil {
		panic(cause)
	}
}

// Start is [Options.Start] with the defaults.
func Start(t TB) *Cluster {
	t.Helper()
	return Options{}.Start(t)
}

// Start returns a new cluster that runs in real time, until the test ends.
func (o Options) Start(t TB) *Cluster {
	t.Helper()
	c := o.start(t, realTime)
	t.Cleanup(func() { c.finish(t.Failed()) })
	return c
}
