// Package clustertest runs a whole cluster for a test, in virtual time.
package clustertest

import (
	"log/slog"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// A test's heap is small, so with the default GOGC a fifth of its time goes to collecting.
func init() { debug.SetGCPercent(400) }

// Options describe a test's cluster. The zero value has all controllers and no nodes.
type Options struct {
	// Features choose the version of Kubernetes, as in features.MustNew("1.33").
	Features features.Set
	Nodes    int
	// Simulation is how simulated Pods behave. By default they take no time, and stand in for nothing.
	Simulation simulated.Settings
	// Controllers selects built-in controllers, as --controllers does.
	Controllers []string
	// Extra are the test's own controllers.
	Extra []control.Runner
	// Admission switches admission plugins on and off.
	Admission apiserver.AdmissionConfig
	Ranges    registry.ServiceRanges
	// Tuning is nil for the default.
	Tuning *builtin.Tuning
}

// A Feed is a way for controllers to learn of changes.
type Feed string

// The two feeds.
const (
	// Embedded reads the store directly, as `setpoint up` does.
	Embedded Feed = "embedded"
	// ClientGo lists and watches, as against any other server.
	ClientGo Feed = "client-go"
)

// A Cluster is a running cluster. Its methods fail the test on an error.
type Cluster struct {
	*cluster.Cluster
	*API

	faults  faults.Chain
	network network

	controlConfig cluster.Control
	runners       []control.Runner
	stopRunners   func()
}

// Run runs test once for each feed, each time on a new cluster in a synctest bubble.
func Run(t *testing.T, opts Options, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	for _, feed := range []Feed{Embedded, ClientGo} {
		t.Run(string(feed), func(t *testing.T) { RunWith(t, feed, opts, test) })
	}
}

// RunWith runs test on a new cluster with one feed. The cluster has settled when test begins.
func RunWith(t *testing.T, feed Feed, opts Options, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &Cluster{API: &API{t: t}}
		var err error
		c.Cluster, err = cluster.Start(t.Context(), cluster.Options{
			Kubernetes:  opts.Features.Config(),
			Ignored:     "feature-gates",
			Nodes:       opts.Nodes,
			Simulation:  opts.Simulation,
			Controllers: opts.Controllers,
			Extra:       opts.Extra,
			Admission:   opts.Admission,
			Ranges:      opts.Ranges,
			Tuning:      opts.Tuning,
			Dial:        c.network.dial,
			Log:         slog.New(slog.NewTextHandler(t.Output(), nil)),
			RunControllers: func(config cluster.Control, runners ...control.Runner) func() {
				c.controlConfig, c.runners = c.withFaults(auditInputs(t, config), feed), runners
				c.StartControllers()
				return c.StopControllers
			},
		})
		c.must(err)
		t.Cleanup(func() { c.must(c.Close()) })
		c.API = connect(t, c.Config(), metav1.NamespaceDefault, virtualTimeout)
		c.Settle()
		test(t, c)
	})
}

// Controllers names the runners that the cluster has, the nodes' included.
func (c *Cluster) Controllers() (names []string) {
	for _, runner := range c.runners {
		id, _ := runner.Describe()
		names = append(names, id.Name)
	}
	return names
}

// StopControllers stops the controllers, scheduler and nodes, which lose their memory.
func (c *Cluster) StopControllers() { c.stopRunners() }

// StartControllers starts them again.
func (c *Cluster) StartControllers() { c.stopRunners = c.controlConfig.Start(c.runners...) }

const (
	// quiet is how long nothing must be written for a cluster to count as settled. It outlasts the
	// first few retries of a failed write.
	quiet       = 100 * time.Millisecond
	settleLimit = 1000
)

// Settle returns once nothing more will happen before some longer timer fires. It lets a tenth of a
// virtual second pass, or a few tenths.
func (c *Cluster) Settle() {
	c.t.Helper()
	for range settleLimit {
		synctest.Wait()
		before := c.Revision()
		c.Advance(quiet)
		if c.Revision() == before {
			return
		}
	}
	c.t.Fatalf("the cluster is still writing after %v", settleLimit*quiet)
}

// Advance lets exactly d of virtual time pass, and returns once all that is due by then is done.
func (c *Cluster) Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// As returns a client of another user.
func (c *Cluster) As(name string, groups ...string) kubernetes.Interface {
	return c.clientFor(c.InProcess(name, groups...))
}

func (c *Cluster) clientFor(config *rest.Config) kubernetes.Interface {
	client, err := kubernetes.NewForConfig(config)
	c.must(err)
	return client
}
