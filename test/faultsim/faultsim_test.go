// Package faultsim_test is a fault simulation. It runs random workloads on whole clusters in virtual time, while two
// replicas of the controllers and the scheduler get network faults and crashes. It checks safety invariants on every
// change, and that the cluster converges once the faults end.
//
// A seed fixes what the user does and the rates of the faults. It does not fix the order in which goroutines run, so
// a seed that has failed may need -count to fail again.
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
	seeds     = flag.Int("seeds", 12, "how many seeds to run")
	firstSeed = flag.Int("seed", 0, "the first seed")
)

func init() {
	debug.SetGCPercent(800) // The heap is small, so memory is traded for speed.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
}

const (
	nodes = 3
	// recovery is how long the cluster gets to converge. It outlasts the back-offs that the faults can build up.
	recovery = 40 * time.Minute
)

// A world is some controllers, and a user who gives them work.
type world struct {
	controllers string
	// begin runs before the faults, act during them, and finish after them.
	begin, act, finish func(*user)
	unsettled          func(*model) string
}

var workloads = world{
	controllers: "deployment replicaset statefulset daemonset job garbagecollector nodelifecycle " +
		"taint-eviction-controller podgc scheduler",
	begin: (*user).begin, act: (*user).act, finish: (*user).finish, unsettled: (*model).unsettled,
}

func TestControllersUnderFaults(t *testing.T) { runSeeds(t, workloads) }

func TestVolumesUnderFaults(t *testing.T) { runSeeds(t, volumes) }

func runSeeds(t *testing.T, in world) {
	name := t.Name()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			if broken, history := simulate(t, seed, intact, in); len(broken) > 0 {
				t.Errorf("%s\nRun it again with: go test ./test/faultsim -run %s -seed %d "+
					"-seeds 1 -count 20\n%s", strings.Join(broken, "\n"), name, seed, history)
			}
		})
	}
}

// A sabotage disables one of the engine's safeguards by falsifying responses, to prove that the checks notice.
type sabotage string

const (
	intact    sabotage = ""
	noFence   sabotage = "a reconcile does not wait for the cache to show its creates"
	noCatchUp sabotage = "a new leader does not catch up"

	noPrecondition sabotage = "an apply that is to create may also overwrite"
	noErrors       sabotage = "the cloud reports a change as made while it is on its way"

	noNodeVersion sabotage = "a volume is taken off a Node's status whatever the node has reported since"
)

func TestTheChecksDetectSabotage(t *testing.T) {
	for without, in := range map[sabotage]world{noFence: workloads, noCatchUp: workloads, noNodeVersion: volumes} {
		t.Run(string(without), func(t *testing.T) {
			t.Parallel()
			const maxSeeds = 400
			for seed := range maxSeeds {
				if broken, _ := simulate(t, seed, without, in); len(broken) > 0 {
					t.Logf("seed %d: %s", seed, broken[0])
					return
				}
			}
			t.Errorf("%d runs found no violation", maxSeeds)
		})
	}
}

// simulate runs one seed. It returns the violated invariants and, if there are any, the history that led to them.
func simulate(t *testing.T, seed int, without sabotage, in world) (broken []string, history string) {
	defer func() {
		if cause := recover(); cause != nil { // synctest reports a leaked goroutine by a panic.
			broken = append(broken, fmt.Sprint(cause))
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		w := newModel()
		supervisor := &supervisor{model: w, network: newNetwork(seed, without), fewKinds: seed%20 != 10}
		tuning := builtin.DefaultTuning()
		tuning.Nodes.GracePeriod, tuning.Pods.Quarantine = 25*time.Second, 10*time.Second
		c, err := cluster.Start(t.Context(), cluster.Options{
			Nodes: nodes, Tuning: &tuning,
			Log:         slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelError})),
			Controllers: strings.Fields(in.controllers),
			RunControllers: func(config cluster.Control, runners ...control.Runner) func() {
				w.follow(config.Local)
				return supervisor.launch(config, runners)
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		u := newUser(t, c.Config(), w, rand.New(rand.NewPCG(uint64(seed), 1)))
		in.begin(u)
		stopFaults := supervisor.startFaults()
		in.act(u)
		stopFaults()
		in.finish(u)
		converges(w, supervisor, func() string { return in.unsettled(w) })
		broken, history = w.verdict()
	})
	return broken, history
}

// converges waits until nothing is left to do, and checks that it stays so.
func converges(w *model, s *supervisor, unsettled func() string) {
	for began := time.Now(); unsettled() != "" && !w.isBroken(); sleep(2 * time.Second) {
		if time.Since(began) > recovery {
			w.report("after %v without faults, %s", recovery, unsettled())
		}
	}
	if !w.isBroken() {
		staysSilent(w, s, unsettled)
	}
}

// staysSilent waits for the last status writes, and then checks that a new leader, which reconciles everything
// afresh, writes nothing.
func staysSilent(w *model, s *supervisor, unsettled func() string) {
	const longestLag = 35 * time.Second // the longest back-off of a watch
	for began := time.Now(); w.quietFor() < longestLag; sleep(5 * time.Second) {
		if time.Since(began) > recovery {
			w.report("the controllers never fall silent")
			return
		}
	}
	s.forbidWrites()
	s.replaceLeader()
	sleep(10 * time.Second)
	if !s.hasLeader() {
		w.report("nobody leads")
	}
	if why := unsettled(); why != "" {
		w.report("in the end, %s", why)
	}
}

func sleep(d time.Duration) { <-time.After(d) }
