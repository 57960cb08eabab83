// Package faultsim_test runs random workloads on whole clusters in virtual time, while two replicas of the
// controllers and the scheduler suffer every fault that a network and a machine can cause.
//
// A seed fixes what the user does and the rates of the faults. It does not fix the order in which
// goroutines run, so a seed that has failed may need -count to fail again.
package faultsim_test

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/cluster"
)

var (
	seeds     = flag.Int("seeds", 12, "how many storms to run")
	firstSeed = flag.Int("seed", 0, "the seed of the first")
)

func init() {
	debug.SetGCPercent(800) // the heap is small
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
}

const (
	nodes = 3
	// recovery outlasts the back-offs that a storm can build up.
	recovery = 40 * time.Minute
)

func TestStorms(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			if broken, history := storm(t, seed, intact); len(broken) > 0 {
				t.Errorf("%s\nRun it again with: go test ./test/faultsim -run TestStorms -seed %d -seeds 1 -count 20\n%s", strings.Join(broken, "\n"), seed, history)
			}
		})
	}
}

// A sabotage takes one of the runtime's safeguards away, by lying to it.
type sabotage string

const (
	intact    sabotage = ""
	noFence   sabotage = "a pass does not wait for the cache to show its creates"
	noCatchUp sabotage = "a new leader does not catch up"

	noPrecondition sabotage = "an apply that is to create may also overwrite"
	noErrors       sabotage = "the cloud reports a change as made while it is on its way"
)

func TestTheChecksBite(t *testing.T) {
	for _, without := range []sabotage{noFence, noCatchUp} {
		t.Run(string(without), func(t *testing.T) {
			t.Parallel()
			const patience = 400
			for seed := range patience {
				if broken, _ := storm(t, seed, without); len(broken) > 0 {
					t.Logf("seed %d: %s", seed, broken[0])
					return
				}
			}
			t.Errorf("%d storms found nothing", patience)
		})
	}
}

// storm returns the rules that were broken, and if there are any, what led to that.
func storm(t *testing.T, seed int, without sabotage) (broken []string, history string) {
	defer func() {
		if cause := recover(); cause != nil { // the bubble tells of a leaked goroutine so
			broken = append(broken, fmt.Sprint(cause))
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		fleet := &fleet{world: w, weather: newWeather(seed, without), fewKinds: seed%20 != 10}
		tuning := builtin.DefaultTuning()
		tuning.Nodes.GracePeriod, tuning.Pods.Quarantine = 25*time.Second, 10*time.Second
		c, err := cluster.Start(t.Context(), cluster.Options{
			Nodes: nodes, Tuning: &tuning, Log: slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelError})),
			Controllers: strings.Fields("deployment replicaset statefulset daemonset job garbagecollector nodelifecycle taint-eviction-controller podgc scheduler"),
			RunControllers: func(config cluster.Control, runners ...control.Runner) func() {
				w.follow(config.Local)
				return fleet.launch(config, runners)
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		u := newUser(t, c.Config(), w, rand.New(rand.NewPCG(uint64(seed), 1)))
		u.begin()
		calm := fleet.rage()
		u.meddle()
		calm()
		u.finish()
		converges(w, fleet, w.unsettled)
		broken, history = w.verdict()
	})
	return broken, history
}

// converges waits until nothing is left to do, and demands that it stays so.
func converges(w *world, f *fleet, unsettled func() string) {
	for began := time.Now(); unsettled() != "" && !w.isBroken(); pass(2 * time.Second) {
		if time.Since(began) > recovery {
			w.report("after %v of calm, %s", recovery, unsettled())
		}
	}
	if !w.isBroken() {
		staysSilent(w, f, unsettled)
	}
}

// staysSilent lets the last writes of a status die down, and then has another leader plan everything afresh.
func staysSilent(w *world, f *fleet, unsettled func() string) {
	const longestLag = 35 * time.Second // of a watch that is backing off
	for began := time.Now(); w.quietFor() < longestLag; pass(5 * time.Second) {
		if time.Since(began) > recovery {
			w.report("the controllers never fall silent")
			return
		}
	}
	f.forbidWrites()
	f.replaceLeader()
	pass(10 * time.Second)
	if !f.hasLeader() {
		w.report("nobody leads")
	}
	if why := unsettled(); why != "" {
		w.report("in the end, %s", why)
	}
}

func pass(d time.Duration) { <-time.After(d) }
