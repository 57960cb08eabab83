package setpointtest

import (
	"cmp"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/setpoint/setpoint/internal/testkit/endstate"
)

const seedVariable = "SETPOINT_SEED"

// Sweep is [Options.Sweep] with the defaults.
func Sweep(t *testing.T, scenario func(t *testing.T, c *Cluster)) {
	t.Helper()
	Options{}.Sweep(t, scenario)
}

// Sweep runs an ordinary test again and again, as Run does, each time with one fault: a crash just before
// one of the operator's writes, a crash just after it, its response lost, or one stale cache.
//
// Each run must pass, settle, and end as the undisturbed one did. The first that does not fails the test,
// with the difference and the command that replays it. Compared are the objects that the operators or the
// test wrote, and what [Cluster.CompareOutside] names. Times, UIDs, generated names and whatever differs
// between two undisturbed runs are left out.
//
// $SETPOINT_SEED, 1 by default, decides how stale the caches are, and which faults are tried if there are
// more than SweepRuns.
func (o Options) Sweep(t *testing.T, scenario func(t *testing.T, c *Cluster)) {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv(seedVariable), "1"), 10, 64)
	if err != nil {
		t.Fatalf("$%s must be a whole number: %v", seedVariable, err)
	}
	play := func(t *testing.T, f *fault, delay time.Duration, atEnd func(*testing.T, *Cluster)) {
		t.Helper()
		o.Run(t, func(t *testing.T, c *Cluster) {
			c.sweep.fault, c.sweep.writes, c.sweep.watched = f, map[write]int{}, map[string]bool{}
			c.faults.Add(c.sweep.intercept)
			c.Advance(delay)
			scenario(t, c)
			c.Settle()
			atEnd(t, c)
		})
	}
	var (
		undisturbed []endstate.State
		faults      []fault
	)
	for _, delay := range []time.Duration{0, 1500 * time.Millisecond} { // so that what is made from the time differs too
		play(t, nil, delay, func(_ *testing.T, c *Cluster) {
			undisturbed, faults = append(undisturbed, c.endState()), c.sweep.faults(rand.New(rand.NewPCG(seed, 0)))
		})
	}
	if len(faults) == 0 {
		t.Fatal("there is nothing to disturb: the scenario must start an operator that writes or watches")
	}
	if most := cmp.Or(max(o.SweepRuns, 0), 100); len(faults) > most {
		t.Logf("Trying %d of %d faults. Another $%s tries others.", most, len(faults), seedVariable)
		faults = sample(faults, most, seed)
	}
	wanted := endstate.Expect(undisturbed[0], undisturbed[1])
	for _, f := range faults {
		passed := t.Run(f.name(), func(t *testing.T) {
			t.Helper()
			play(t, &f, 0, func(t *testing.T, c *Cluster) {
				if differences := wanted.Differences(c.endState()); len(differences) > 0 {
					t.Errorf("the end differs from the undisturbed run's:\n%s", lines(differences))
				} else if c.sweep.missed() {
					t.Skip("this time the operator did not make that write")
				}
			})
		})
		if !passed {
			t.Fatalf("the scenario fails with %s. To replay that:\n  %s=%d go test -run %s", f, seedVariable, seed, runPattern(t.Name()+"/"+f.name()))
		}
	}
}

// runPattern selects just one test, as one word for a shell.
func runPattern(name string) string {
	return "'^" + strings.NewReplacer("/", "$/^", "'", `'\''`).Replace(regexp.QuoteMeta(name)) + "$'"
}

// CompareOutside adds things beyond the cluster to what a sweep compares. List is called at the end of each
// run, and names them. If the names differ between undisturbed runs, only their number counts.
func (c *Cluster) CompareOutside(what string, list func() []string) {
	c.sweep.outside = append(c.sweep.outside, outsideThings{what, list})
}

// IgnoreFields leaves fields such as "status.attempts" out of what a sweep compares, in all objects.
func (c *Cluster) IgnoreFields(paths ...string) { c.sweep.ignored = append(c.sweep.ignored, paths...) }
