package setpointtest

import (
	"regexp"
	"testing/synctest"
	"time"
)

// Settle returns once the cluster and its operators have nothing more to do soon, which means all of these:
//
//   - Ten seconds have passed without a stored change, other than of Events and Leases.
//   - No reconcile is running, and no object's latest reconcile ended in an error.
//   - No Pod is starting or stopping. A Pod that crashes, or waits for a node or a Secret, counts as neither.
//
// Settle does not wait for longer timers: use [Cluster.Advance] to reach those. It fails the test if an operator is
// in a hot loop or lacks an RBAC rule, or if the cluster has not settled after two hours.
//
// In virtual time the result is exact. In real time Settle waits for one second without a change, and for 30 s at
// most, so it misses work that a busy machine delays for longer, or that is due a little later.
func (c *Cluster) Settle() {
	c.t.Helper()
	defer c.tracker.BeginSettle()()
	for deadline := time.Now().Add(c.clock.settleTimeout); ; {
		c.wait(time.Until(c.tracker.QuietAt()))
		quiet, unfinished := !time.Now().Before(c.tracker.QuietAt()), c.tracker.Unfinished()
		switch {
		case quiet && len(unfinished) == 0:
			return
		case time.Now().After(deadline):
			if !quiet {
				unfinished = append(unfinished, c.tracker.DescribeBusiest())
			}
			c.t.Fatalf("the cluster has not settled in %v:\n%s", c.clock.settleTimeout, lines(unfinished))
		case quiet:
			c.wait(c.clock.quiet / 10)
		}
	}
}

// Advance lets exactly d of virtual time pass, and returns once all that is due by then is done. The consequences may
// take longer, so a call of [Cluster.Settle] usually follows. Like Settle, Advance fails the test on a hot loop or a
// missing RBAC rule. It also fails the test if the cluster runs in real time.
func (c *Cluster) Advance(d time.Duration) {
	c.t.Helper()
	if !c.clock.virtual {
		c.t.Fatalf("only virtual time can be advanced: use Run, not Start")
	}
	c.wait(d)
}

// wait waits for d, and then fails the test if the tracker has recorded a failure. An urgent one ends the wait early.
func (c *Cluster) wait(d time.Duration) {
	c.t.Helper()
	for timer, over := time.After(d), false; !over; {
		select {
		case <-timer:
			over = true
			if c.clock.virtual {
				synctest.Wait()
			}
		case <-c.tracker.Interrupt():
		}
		if failures := c.tracker.TakeFailures(); len(failures) > 0 {
			c.t.Fatalf("%s", lines(failures))
		}
	}
}

// AllowErrors lets the cluster settle despite the errors that match a regular expression, for the rest of the test.
// The expression is matched against the line that [Cluster.Settle] would print, which names the reconciled object and
// its error, or the missing RBAC rule.
func (c *Cluster) AllowErrors(pattern string) {
	c.t.Helper()
	compiled, err := regexp.Compile(pattern)
	c.must(err)
	c.tracker.Allow(compiled)
}
