package leaderelection_test

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientgo "k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A replica has a network of its own.
type replica struct {
	leaderelection.Candidate
	network faults.Chain
	leads   atomic.Bool
	term    atomic.Pointer[leaderelection.Term]
	// writes are made in the term that is current.
	writes chan func(context.Context, kubernetes.Interface)
	stop   func()
}

func run(t *testing.T, test func(t *testing.T, c *clustertest.Cluster, leader, standby *replica)) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}}, func(t *testing.T, c *clustertest.Cluster) {
		test(t, c, join(t, c), join(t, c))
	})
}

func join(t *testing.T, c *clustertest.Cluster) *replica {
	r := &replica{Candidate: leaderelection.Candidate{Lease: types.NamespacedName{Namespace: "default", Name: "lock"}}, writes: make(chan func(context.Context, kubernetes.Interface))}
	config := c.Config()
	config.Transport = r.network.Before(config.Transport, "")
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := r.Run(ctx, config, slog.New(slog.NewTextHandler(t.Output(), nil)), func(ctx context.Context, term *leaderelection.Term) error {
			guarded := rest.CopyConfig(config)
			guarded.Wrap(term.Guard)
			r.term.Store(term)
			r.leads.Store(true)
			defer r.leads.Store(false)
			for {
				select {
				case write := <-r.writes:
					write(ctx, kubernetes.NewForConfigOrDie(guarded))
				case <-ctx.Done():
					return nil
				}
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	c.Advance(0)
	return r
}

func (r *replica) on(resource string, fault faults.Interceptor) (mend func()) {
	return r.network.Add(func(request faults.Request) (*http.Response, error) {
		if request.Resource == resource {
			return fault(request)
		}
		return request.Send()
	})
}

func hang(r faults.Request) (*http.Response, error) {
	<-r.Raw.Context().Done()
	return nil, r.Raw.Context().Err()
}

func createSomething(ctx context.Context, client kubernetes.Interface) error {
	_, err := client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}, metav1.CreateOptions{})
	return err
}

func wantLeading(t *testing.T, when string, first, second *replica, ofFirst, ofSecond bool) {
	t.Helper()
	if a, b := first.leads.Load(), second.leads.Load(); a != ofFirst || b != ofSecond {
		t.Fatalf("%s, the first leads: %t, the second: %t; want %t and %t", when, a, b, ofFirst, ofSecond)
	}
}

const tick = time.Millisecond

func TestALeaderThatStopsHandsOverAtOnce(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster, leader, standby *replica) {
		c.Advance(time.Minute + time.Second)
		wantLeading(t, "after a minute", leader, standby, true, false)
		leader.stop()
		c.Advance(0)
		wantLeading(t, "in the same instant", leader, standby, false, true)
		if spec := clustertest.Get[*coordinationv1.Lease](c, "lock").Spec; *spec.LeaseTransitions != 1 || *spec.LeaseDurationSeconds != 15 {
			t.Errorf("the Lease is %v", &spec)
		}
	})
}

func TestALeaderWhoseRenewalsHangStopsByItsDeadline(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster, leader, standby *replica) {
		c.Advance(4 * time.Second) // its last renewal
		mend := leader.on("leases", hang)
		c.Advance(10*time.Second - tick)
		wantLeading(t, "just before the deadline", leader, standby, true, false)
		c.Advance(tick)
		wantLeading(t, "at the deadline", leader, standby, false, false)

		late := c.Config()
		late.Wrap(leader.term.Load().Guard)
		if err := createSomething(t.Context(), kubernetes.NewForConfigOrDie(late)); err == nil {
			t.Error("a write of the term was let through after its end")
		}
		c.Advance(5*time.Second - tick)
		wantLeading(t, "just before the Lease runs out", leader, standby, false, false)
		c.Advance(tick)
		wantLeading(t, "when it runs out", leader, standby, false, true)

		mend()
		standby.stop()
		c.Advance(7 * time.Second) // for the request that still hangs
		wantLeading(t, "after its return", leader, standby, true, false)
		if err := leader.Check(); err != nil {
			t.Error(err)
		}
	})
}

func TestAHandOverWaitsForWritesInFlight(t *testing.T) {
	for name, test := range map[string]struct {
		takes, handOver time.Duration
	}{
		"that are answered":                        {500 * time.Millisecond, 500 * time.Millisecond},
		"and for the margin after one that is not": {time.Hour, time.Second + 5*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c *clustertest.Cluster, leader, standby *replica) {
				leader.on("configmaps", func(r faults.Request) (*http.Response, error) {
					select {
					case <-time.After(test.takes):
						return r.Send()
					case <-r.Raw.Context().Done():
						return nil, r.Raw.Context().Err()
					}
				})
				leader.writes <- func(ctx context.Context, client kubernetes.Interface) { _ = createSomething(ctx, client) }
				c.Advance(0)
				go leader.stop()
				if c.Advance(test.handOver - tick); standby.leads.Load() {
					t.Fatal("the standby took over too soon")
				}
				c.Advance(tick)
				wantLeading(t, "then", leader, standby, false, true)
			})
		})
	}
}

func TestDeletingTheLeaseMakesNoSecondLeader(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster, leader, standby *replica) {
		c.Advance(time.Second)
		c.Delete(clustertest.Get[*coordinationv1.Lease](c, "lock"))
		for range 40 {
			c.Advance(500 * time.Millisecond)
			wantLeading(t, "afterwards", leader, standby, true, false)
		}
	})
}

func TestControllersThatDoNotStopFailTheHealthCheck(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster, leader, _ *replica) {
		stuck := make(chan struct{})
		defer close(stuck)
		leader.writes <- func(context.Context, kubernetes.Interface) { <-stuck }
		leader.on("leases", hang)
		if c.Advance(31 * time.Second); leader.Check() == nil {
			t.Error("it is healthy, and can never lead again")
		}
	})
}

func TestClientGosElectorIsExcludedAndExcludes(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster, leader, standby *replica) {
		standby.stop()
		var theirs atomic.Bool
		ctx, crash := context.WithCancel(t.Context())
		go clientgo.RunOrDie(ctx, clientgo.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: "default", Name: "lock"}, Client: kubernetes.NewForConfigOrDie(c.Config()).CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: "upstream"},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			Callbacks: clientgo.LeaderCallbacks{OnStartedLeading: func(context.Context) { theirs.Store(true) }, OnStoppedLeading: func() {}},
		})
		if c.Advance(time.Minute); theirs.Load() {
			t.Fatal("it took a Lease that was held")
		}
		leader.stop()
		if c.Advance(5 * time.Second); !theirs.Load() {
			t.Fatal("it did not take the Lease that was handed over")
		}
		next := join(t, c)
		if c.Advance(time.Minute); next.leads.Load() {
			t.Fatal("its Lease was taken")
		}
		crash()
		if c.Advance(15 * time.Second); !next.leads.Load() {
			t.Fatal("its Lease was not taken when it ran out")
		}
	})
}
