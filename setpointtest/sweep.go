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

// Sweep calls [Options.Sweep] with the default options.
func Sweep(t *testing.T, scenario func(t *testing.T, c *Cluster)) {
	t.Helper()
	Options{}.Sweep(t, scenario)
}

// Sweep runs a scenario repeatedly in virtual time, as [Options.Run] does. The first two runs are undisturbed. Each
// further run is a subtest with one fault: a crash of the operator just before one of its writes, a crash just after
// it, the loss of that write's response, or a stale cache of one resource.
//
// Each run must pass, settle, and end in the same state as the undisturbed runs. The first run that does not fails
// the test, which prints the difference and the command that replays that run. Sweep compares the objects that the
// operators or the test wrote, and what [Cluster.CompareOutside] lists. It leaves out times, UIDs, generated names,
// and whatever differs between the two undisturbed runs.
//
// The environment variable SETPOINT_SEED, which is 1 by default, decides how stale the caches are, and which faults
// are tried if there are more than [Options.SweepRuns].
func (o Options) Sweep(t *testing.T, scenario func(t *testing.T, c *Cluster)) {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv(seedVariable), "1"), 10, 64)
	if err != nil {
		t.Fatalf("$%s must be a whole number: %v", seedVariable, err)
	}
	runOnce := func(t *testing.T, f *fault, delay time.Duration, atEnd func(*testing.T, *Cluster)) {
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
	// The second run starts later, so that values derived from the time differ between the two.
	for _, delay := range []time.Duration{0, 1500 * time.Millisecond} {
		runOnce(t, nil, delay, func(_ *testing.T, c *Cluster) {
			undisturbed, faults = append(undisturbed, c.endState()), c.sweep.faults(rand.New(rand.NewPCG(seed, 0)))
		})
	}
	if len(faults) == 0 {
		t.Fatal("there is nothing to disturb: the scenario must start an operator that writes or watches")
	}
	if limit := cmp.Or(max(o.SweepRuns, 0), 100); len(faults) > limit {
		t.Logf("Trying %d of %d faults. Another $%s tries others.", limit, len(faults), seedVariable)
		faults = sample(faults, limit, seed)
	}
	wanted := endstate.Expect(undisturbed[0], undisturbed[1])
	for _, f := range faults {
		passed := t.Run(f.name(), func(t *testing.T) {
			t.Helper()
			runOnce(t, &f, 0, func(t *testing.T, c *Cluster) {
				if differences := wanted.Differences(c.endState()); len(differences) > 0 {
					t.Errorf("the end differs from the undisturbed run's:\n%s", lines(differences))
				} else if c.sweep.missed() {
					t.Skip("this time the operator did not make that write")
				}
			})
		})
		if !passed {
			t.Fatalf("the scenario fails with %s. To replay that:\n  %s=%d go test -run %s", f, seedVariable, seed,
				runPattern(t.Name()+"/"+f.name()))
		}
	}
}

// runPattern returns a value for -run that selects just one test, quoted for a shell.
func runPattern(name string) string {
	return "'^" + strings.NewReplacer("/", "$/^", "'", `'\''`).Replace(regexp.QuoteMeta(name)) + "$'"
}

// CompareOutside adds resources outside the cluster, such as a cloud's disks, to what a sweep compares. The sweep
// calls list at the end of each run to get their names, and uses what as their label in a failure. If the names
// differ between the undisturbed runs, only their number is compared. Outside a sweep it has no effect.
func (c *Cluster) CompareOutside(what string, list func() []string) {
	c.sweep.outside = append(c.sweep.outside, outsideResources{what, list})
}

// IgnoreFields leaves fields such as "status.attempts" out of what a sweep compares, in all objects. Outside a sweep
// it has no effect.
func (c *Cluster) IgnoreFields(paths ...string) { c.sweep.ignored = append(c.sweep.ignored, paths...) }
