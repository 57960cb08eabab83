package setpointtest

import (
	"regexp"
	"testing/synctest"
	"time"
)

// Settle returns once the cluster and its operators have done all that they will do soon:
//
//   - ten seconds have passed with no stored change, other than of events and Leases;
//   - no reconcile is running, and none last ended in an error;
//   - no Pod is starting or stopping. One that crashes, or waits for a node or a Secret, is not.
//
// Longer timers are the future, which [Cluster.Advance] gets to. Settle fails the test on a hot loop, on
// a right that an operator lacks, and if two hours are not enough.
//
// In virtual time all this is a fact. In real time Settle waits for one quiet second, and for 30 s at most:
// work that a busy machine delays for longer, or that is due a little later, is missed.
func (c *Cluster) Settle() {
	c.t.Helper()
	defer c.ledger.Settling()()
	for deadline := time.Now().Add(c.clock.patience); ; {
		c.pass(time.Until(c.ledger.QuietAt()))
		quiet, unfinished := !time.Now().Before(c.ledger.QuietAt()), c.ledger.Unfinished()
		switch {
		case quiet && len(unfinished) == 0:
			return
		case time.Now().After(deadline):
			if !quiet {
				unfinished = append(unfinished, c.ledger.Restless())
			}
			c.t.Fatalf("the cluster has not settled in %v:\n%s", c.clock.patience, lines(unfinished))
		case quiet:
			c.pass(c.clock.quiet / 10)
		}
	}
}

// Advance lets exactly d of virtual time pass, and returns once all that is due by then is done. What that
// sets off may take longer, so Settle usually follows. Like Settle, it fails on a hot loop or a missing right.
func (c *Cluster) Advance(d time.Duration) {
	c.t.Helper()
	if !c.clock.virtual {
		c.t.Fatalf("only virtual time can be advanced: use Run, not Start")
	}
	c.pass(d)
}

// pass waits, unless trouble makes that pointless.
func (c *Cluster) pass(d time.Duration) {
	c.t.Helper()
	for timer, over := time.After(d), false; !over; {
		select {
		case <-timer:
			if over = true; c.clock.virtual {
				synctest.Wait()
			}
		case <-c.ledger.Alarm():
		}
		if troubles := c.ledger.TakeTroubles(); len(troubles) > 0 {
			c.t.Fatalf("%s", lines(troubles))
		}
	}
}

// AllowErrors lets the cluster settle despite the errors that match a regular expression. It is tried on
// the line that Settle would print, which names the key, or the right that is missing.
func (c *Cluster) AllowErrors(pattern string) {
	c.t.Helper()
	compiled, err := regexp.Compile(pattern)
	c.must(err)
	c.ledger.Allow(compiled)
}
