// Package setpointtest gives a test a whole Kubernetes cluster of its own, inside the test's process: an API server,
// the controllers, the scheduler and simulated nodes.
//
// [Run] runs the cluster in virtual time, together with the operator under test. A day then takes seconds, and
// [Cluster.Settle] can establish that nothing more will happen. [Start] runs the cluster in real time. [Sweep] reruns
// a test with a fault at each of the operator's writes. Tests may run in parallel.
//
// A typical test applies manifests with [Cluster.Apply], starts the operator with [Cluster.StartOperator] or, for a
// controller-runtime manager, with package crtest, calls [Cluster.Settle], and then checks the result with the Want
// methods. Those look at the present state, and do not poll.
//
// Methods take the names of objects as kubectl does: "deploy/web", or "NAMESPACE/deploy/web" outside the default
// namespace. The guide is docs/testing.md.
package setpointtest

import (
	"testing"
	"time"
)

// Options describe a test's cluster. The zero value gives a cluster with all controllers and three simulated nodes.
type Options struct {
	// Nodes is the number of simulated nodes. If it is nil there are three; write new(0) for none.
	Nodes *int
	// PodPace is how long simulated Pods take to start and to stop: "none", "quick", "realistic", or times as in
	// "start=2s,stop=1s". The default is "quick", and in virtual time each container also takes 2 s to start.
	PodPace string
	// NoStandIn keeps simulated Pods from standing in for the webhooks, aggregated servers and Secrets of their
	// programs, and keeps bare Pods running.
	NoStandIn bool
	// Controllers selects the built-in controllers, as in {"*", "-deployment"} or {"none"}. If it is nil, all run.
	Controllers []string
	// KubernetesVersion is the version that the cluster is, from "1.31" to "1.37". The default is the newest.
	KubernetesVersion string
	// FeatureGates and RuntimeConfig are kube-apiserver's flags of those names, as in {"ImageVolume": true} and
	// {"resource.k8s.io/v1beta2": true}. A setting that cannot be honoured fails the start. The guide is docs/versions.md.
	FeatureGates, RuntimeConfig map[string]bool
	// ServiceClusterIPRange and ServiceNodePortRange are kube-apiserver's flags of those names, as in
	// "10.96.0.0/16,fd00:10:96::/112" for a dual-stack cluster, and "30000-32767".
	ServiceClusterIPRange, ServiceNodePortRange string
	// Listen makes the API server also serve HTTPS on a loopback port, which [Cluster.Kubeconfig] needs. It works
	// only with [Options.Start], because a socket would stop virtual time.
	Listen bool
	// StuckAfter is how much real time may pass while virtual time stands still, before the test fails. The default
	// is 10 s.
	StuckAfter time.Duration
	// SweepRuns is the largest number of faults that [Options.Sweep] tries. The default is 100.
	SweepRuns int
}

// TB is the part of a test that a cluster uses. Both *testing.T and Ginkgo's GinkgoT() implement it.
type TB interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Run calls [Options.Run] with the default options.
func Run(t *testing.T, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	Options{}.Run(t, test)
}

// Run calls test with a new cluster that runs in virtual time, and stops the cluster when the test ends. If the test
// fails, Run logs what is unsettled in the cluster, and why.
//
// The test and all that it starts run in a [testing/synctest] bubble, whose clock starts in the year 2000 and moves
// only while every goroutine is blocked. So they must not open a socket, and the test cannot call t.Run or
// t.Parallel: call those before Run. If the clock stalls, the test fails and shows the goroutine that is the cause.
func (o Options) Run(t *testing.T, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	o.inBubble(t, t, func(t *testing.T, start func(TB) *Cluster) {
		t.Helper()
		c := start(t)
		t.Cleanup(func() { c.finish(t.Failed()) })
		test(t, c)
	})
}

// RunSpec calls [Options.RunSpec] with the default options.
func RunSpec(suite *testing.T, spec TB, test func(c *Cluster)) {
	spec.Helper()
	Options{}.RunSpec(suite, spec, test)
}

// RunSpec is like [Options.Run], but for a Ginkgo spec. Pass the T that RunSpecs was given as suite, and GinkgoT() as
// spec.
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

// Start calls [Options.Start] with the default options.
func Start(t TB) *Cluster {
	t.Helper()
	return Options{}.Start(t)
}

// Start returns a new cluster that runs in real time, and stops it when the test ends. Use it for code that needs
// sockets or other processes. Its time cannot be advanced, and [Cluster.Settle] is less exact than in virtual time.
func (o Options) Start(t TB) *Cluster {
	t.Helper()
	c := o.start(t, realTime)
	t.Cleanup(func() { c.finish(t.Failed()) })
	return c
}
