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

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testkit/settle"
)

// A Cluster is one test's cluster. Its methods fail the test on an error, so call them from the test's
// own goroutine.
type Cluster struct {
	t       TB
	clock   clock
	cluster *cluster.Cluster
	objects *objects
	ledger  *settle.Ledger
	log     *slog.Logger
	logTail *logTail

	// faults stands between the operators and the server.
	faults   faults.Chain
	webhooks webhooks
	sweep    sweepRun

	listening bool
	atFinish  []func() // run in reverse
}

// A clock is how time passes for a test.
type clock struct {
	virtual bool
	// quiet is how long nothing must change, and patience how long to wait for that or anything else.
	quiet, patience time.Duration
	// latency is how long a watch takes to tell an operator. Without it virtual time would stand still
	// during a loop, and an operator that writes the time into its status would seem to settle.
	latency time.Duration
	// startDelay is how long a container takes to start. Without it a Deployment would be ready before its
	// operator first looks, and one that forgets to watch it would pass.
	startDelay time.Duration
}

var (
	// Two hours outlast 20 retries at controller-runtime's pace.
	virtualTime = clock{virtual: true, quiet: 10 * time.Second, patience: 2 * time.Hour, latency: time.Millisecond, startDelay: 2 * time.Second}
	realTime    = clock{quiet: time.Second, patience: 30 * time.Second}
)

// testUser makes the requests of a Cluster's own methods.
const testUser = "setpointtest"

func (o Options) start(t TB, clock clock) *Cluster {
	t.Helper()
	c := &Cluster{t: t, clock: clock, ledger: settle.New(clock.quiet), logTail: &logTail{}, listening: o.Listen}
	c.log = slog.New(slog.NewTextHandler(c.logTail, nil))
	c.faults.Latency = c.latencyOf
	c.webhooks.mayDial = !clock.virtual
	opts := cluster.Options{
		Nodes: ptr.Deref(o.Nodes, 3), Controllers: o.Controllers, Log: c.log,
		Hooks: apiserver.Hooks{Observe: c.ledger.Observe, WrapWebhooks: c.webhooks.wrap},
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
	c.cluster, err = cluster.Start(context.Background(), opts)
	c.must(err)
	c.objects, err = newObjects(c.cluster.InProcess(testUser, user.SystemPrivilegedGroup))
	c.must(err)
	if clock.startDelay > 0 {
		c.annotateNodes(simulated.StartDelay, func(string) string { return clock.startDelay.String() })
	}
	return c
}

// finish explains a failure, and stops everything.
func (c *Cluster) finish(failed bool) {
	troubles := append(c.ledger.TakeTroubles(), c.ledger.LastingErrors()...)
	if failed || len(troubles) > 0 {
		c.t.Logf("%s", c.report())
	}
	for _, end := range slices.Backward(c.atFinish) {
		end()
	}
	if err := c.cluster.Close(); err != nil {
		c.ledger.Trouble(err.Error(), false)
	}
	// Last, because under Ginkgo it does not return.
	if troubles = append(troubles, c.ledger.TakeTroubles()...); len(troubles) > 0 && !failed {
		c.t.Errorf("%s", lines(troubles))
	}
}

// Config returns a new client configuration with an administrator's rights. Faults do not touch its requests.
func (c *Cluster) Config() *rest.Config { return c.cluster.Config() }

// Kubeconfig returns the path of an administrator's kubeconfig file. It needs [Options.Listen].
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
