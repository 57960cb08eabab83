// Package properties_test checks what must hold for every controller: a plan leaves its inputs unchanged, any subset of
// its writes still converges, and in a settled cluster it writes nothing.
//
// A scenario is what a user does and then waits for. It runs once without faults, and then with them. All its checks
// must hold however late the controllers act, so it waits by Await and never by the clock.
package properties_test

import (
	"flag"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

var seeds = flag.Int("seeds", 2, "how many times each scenario runs with faults")

// runWithFaults runs a scenario on clusters with three nodes and all controllers: once without faults, and once for
// each seed with them.
func runWithFaults(t *testing.T, scenario func(t *testing.T, c *clustertest.Cluster)) {
	t.Helper()
	t.Parallel()
	run := func(name string, feed clustertest.Feed, inject func(*clustertest.Cluster) (stopFaults func())) {
		t.Run(name, func(t *testing.T) {
			tuning := builtin.DefaultTuning()
			tuning.TokenCleanUpPeriod = time.Minute
			opts := clustertest.Options{Nodes: 3, Controllers: builtin.Names(), Tuning: &tuning}
			clustertest.RunWith(t, feed, opts, func(t *testing.T, c *clustertest.Cluster) {
				c.ForbidBadWrites()
				writers.watch(c)
				stopFaults := inject(c)
				defer stopFaults()
				scenario(t, c)
				stopFaults()
				checkRestartWritesNothing(t, c)
			})
		})
	}
	run("undisturbed", clustertest.Embedded, func(*clustertest.Cluster) func() { return func() {} })
	for seed := range *seeds {
		feed := []clustertest.Feed{clustertest.Embedded, clustertest.ClientGo}[seed%2]
		run(fmt.Sprintf("seed=%d", seed), feed, newFaultInjector(seed, feed).inject)
	}
}

// checkRestartWritesNothing restarts the controllers, so that they reconcile every object, and fails on any write.
func checkRestartWritesNothing(t *testing.T, c *clustertest.Cluster) {
	c.Advance(time.Minute) // for the retries of the last faults
	c.Settle()
	c.StopControllers()
	defer c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Writes() {
			t.Errorf("in a settled cluster, %s planned to %s %s", r.Controller, r.Verb, r.Path)
		}
		return r.Send()
	})()
	c.StartControllers()
	c.Settle()
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
