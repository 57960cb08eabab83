package setpointtest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testkit/settle"
)

// A Cluster is the cluster of one test. [Run], [RunSpec], [Start] and [Sweep] create it, and stop it when the test
// ends. Its methods fail the test on an error, so they must be called from the test's own goroutine.
type Cluster struct {
	t       TB
	clock   clock
	cluster *cluster.Cluster
	objects *objects
	tracker *settle.Tracker
	log     *slog.Logger
	logTail *logTail

	// faults intercepts the operators' requests on their way to the API server.
	faults   faults.Chain
	webhooks webhooks
	sweep    sweepRun

	listening bool
	atFinish  []func() // run in reverse order when the test ends
}

// A clock holds the timing of a cluster, which differs between virtual and real time.
type clock struct {
	virtual bool
	// quiet is how long nothing must change for the cluster to count as settled. settleTimeout bounds the wait for
	// that.
	quiet, settleTimeout time.Duration
	// latency is how long a watch event takes to reach an operator. Without it virtual time would stand still during
	// a hot loop, and an operator that writes the current time into its status would seem to settle.
	latency time.Duration
	// startDelay is how long a container takes to start. Without it a Deployment would be ready before its operator
	// first reads it, and an operator that forgets to watch it would pass the test.
	startDelay time.Duration
}

var (
	// Two hours are enough for 20 retries with controller-runtime's default back-off.
	virtualTime = clock{
		virtual:       true,
		quiet:         10 * time.Second,
		settleTimeout: 2 * time.Hour,
		latency:       time.Millisecond,
		startDelay:    2 * time.Second,
	}
	realTime = clock{quiet: time.Second, settleTimeout: 30 * time.Second}
)

// testUser is the user as whom a Cluster's own methods make their requests.
const testUser = "setpointtest"

func (o Options) start(t TB, clock clock) *Cluster {
	t.Helper()
	c := &Cluster{t: t, clock: clock, tracker: settle.New(clock.quiet), logTail: &logTail{}, listening: o.Listen}
	c.log = slog.New(slog.NewTextHandler(c.logTail, nil))
	c.faults.Latency = c.latencyOf
	c.webhooks.mayDial = !clock.virtual
	opts := cluster.Options{
		Kubernetes: features.Config{Version: o.KubernetesVersion, Gates: o.FeatureGates, RuntimeConfig: o.RuntimeConfig},
		Nodes:      ptr.Deref(o.Nodes, 3), Controllers: o.Controllers, Log: c.log,
		Hooks: apiserver.Hooks{Observe: c.tracker.Observe, WrapWebhooks: c.webhooks.wrap},
	}
	switch {
	case o.Listen && clock.virtual:
		t.Fatalf("a socket would stop virtual time: use Start for a cluster with Listen")
	case o.Listen:
		opts.Listen = cluster.AnyLocalPort
	case clock.virtual:
		opts.Dial = refuseToDial
	}
	var err error
	opts.Ranges, err = registry.ParseServiceRanges(o.ServiceClusterIPRange, o.ServiceNodePortRange)
	c.must(err)
	opts.Simulation, err = simulated.ParseSettings(o.PodPace, !o.NoStandIn)
	c.must(err)
	c.cluster, err = cluster.Start(context.Background(), opts)
	c.must(err)
	c.objects, err = newObjects(c.cluster.InProcess(testUser, user.SystemPrivilegedGroup))
	c.must(err)
	if clock.startDelay > 0 && o.PodPace == "" {
		c.annotateNodes(simulated.StartDelay, func(string) string { return clock.startDelay.String() })
	}
	return c
}

// finish logs the state of the cluster if the test has failed, and stops the operators and the cluster.
func (c *Cluster) finish(failed bool) {
	failures := append(c.tracker.TakeFailures(), c.tracker.LastingErrors()...)
	if failed || len(failures) > 0 {
		c.t.Logf("%s", c.report())
	}
	for _, end := range slices.Backward(c.atFinish) {
		end()
	}
	if err := c.cluster.Close(); err != nil {
		c.tracker.AddFailure(err.Error(), false)
	}
	// This comes last, because Errorf does not return under Ginkgo.
	failures = append(failures, c.tracker.TakeFailures()...)
	if len(failures) > 0 && !failed {
		c.t.Errorf("%s", lines(failures))
	}
}

// Config returns a new client configuration with an administrator's rights. The caller may change it. Injected faults
// do not affect its requests.
func (c *Cluster) Config() *rest.Config { return c.cluster.Config() }

// Kubeconfig writes an administrator's kubeconfig into a temporary folder of the test, and returns the file's path.
// It fails the test unless the cluster was started with [Options.Listen].
func (c *Cluster) Kubeconfig() string {
	c.t.Helper()
	if !c.listening {
		c.t.Fatalf("the cluster has no kubeconfig: start it with Options{Listen: true}.Start")
	}
	text, err := c.cluster.Kubeconfig()
	c.must(err)
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	c.must(os.WriteFile(path, text, 0o600))
	return path
}

// T returns the test that the cluster belongs to, for helpers that are given only the cluster.
func (c *Cluster) T() TB { return c.t }

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}
