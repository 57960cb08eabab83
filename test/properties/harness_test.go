// Package properties_test holds every plan to three properties: it leaves its inputs unchanged, any subset
// of its writes still converges, and in a settled world it plans nothing.
//
// A story is what a user does and then waits for. It is told once undisturbed, and then with faults. All
// its checks must hold however late the controllers act, so it waits by Await and never by the clock.
package properties_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

var seeds = flag.Int("seeds", 2, "how many times each story is told with faults")

// tell runs a story on clusters with three nodes and all controllers.
func tell(t *testing.T, story func(t *testing.T, c *clustertest.Cluster)) {
	t.Helper()
	t.Parallel()
	run := func(name string, feed clustertest.Feed, disturb func(*clustertest.Cluster) (calm func())) {
		t.Run(name, func(t *testing.T) {
			clustertest.RunWith(t, feed, clustertest.Options{Nodes: 3, Controllers: builtin.Names()}, func(t *testing.T, c *clustertest.Cluster) {
				c.ForbidBadWrites()
				cast.watch(c)
				calm := disturb(c)
				defer calm()
				story(t, c)
				calm()
				plansNothing(t, c)
			})
		})
	}
	run("undisturbed", clustertest.Embedded, func(*clustertest.Cluster) func() { return func() {} })
	for seed := range *seeds {
		feed := []clustertest.Feed{clustertest.Embedded, clustertest.ClientGo}[seed%2]
		run(fmt.Sprintf("seed=%d", seed), feed, newChaos(seed, feed).disturb)
	}
}

// plansNothing has every object planned afresh, by a restart.
func plansNothing(t *testing.T, c *clustertest.Cluster) {
	c.Advance(time.Minute) // for the retries of the last faults
	c.Settle()
	c.StopControllers()
	defer c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Writes() {
			t.Errorf("in a settled world, %s planned to %s %s", r.Controller, r.Verb, r.Path)
		}
		return r.Send()
	})()
	c.StartControllers()
	c.Settle()
}

// chaos lets a random subset of the writes land, hides the answers of some that do, and now and then
// restarts the controllers or holds a watch back.
type chaos struct {
	lags bool

	mu     sync.Mutex
	random *rand.Rand
}

func newChaos(seed int, feed clustertest.Feed) *chaos {
	return &chaos{lags: feed == clustertest.ClientGo, random: rand.New(rand.NewPCG(uint64(seed), 0))}
}

func (x *chaos) percent() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.random.IntN(100)
}

func (x *chaos) disturb(c *clustertest.Cluster) (calm func()) {
	const longestLag = 2 * time.Second
	restarts, lags, calmed := make(chan struct{}, 1), make(chan string, 1), make(chan struct{})
	stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
		if !r.Writes() {
			return r.Send()
		}
		switch luck := x.percent(); {
		case luck < 20:
			return nil, faults.ErrLost
		case luck < 30:
			if response, err := r.Send(); err == nil {
				_ = response.Body.Close()
			}
			return nil, faults.ErrLost
		case luck < 32:
			offer(restarts, struct{}{})
		case luck < 42 && x.lags:
			offer(lags, r.Resource)
		}
		return r.Send()
	})
	var meddling sync.WaitGroup
	meddling.Go(func() {
		for {
			select {
			case <-restarts:
				c.StopControllers()
				c.StartControllers()
			case resource := <-lags:
				release := c.Lag(resource)
				<-time.After(longestLag * time.Duration(x.percent()) / 100)
				release()
			case <-calmed:
				return
			}
		}
	})
	return sync.OnceFunc(func() { stop(); close(calmed); meddling.Wait() })
}

func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// cast knows which controllers have written in some story.
var cast = roll{wrote: map[string]bool{}}

type roll struct {
	mu    sync.Mutex
	wrote map[string]bool
}

func (r *roll) watch(c *clustertest.Cluster) {
	for _, name := range c.Controllers() {
		r.note(name, false)
	}
	c.Intercept(func(request faults.Request) (*http.Response, error) {
		if request.Writes() || request.Is("update", "leases") {
			r.note(request.Controller, true)
		}
		return request.Send()
	})
}

func (r *roll) note(name string, wrote bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wrote[name] = r.wrote[name] || wrote
}

// TestMain demands a story for every controller, so that the properties cannot hold for lack of one.
func TestMain(m *testing.M) {
	status := m.Run()
	var idle []string
	for name, wrote := range cast.wrote {
		if !wrote {
			idle = append(idle, name)
		}
	}
	if toldAll := flag.Lookup("test.run").Value.String() == "" && flag.Lookup("test.skip").Value.String() == ""; toldAll && len(idle) > 0 {
		slices.Sort(idle)
		fmt.Println("FAIL: no story makes these controllers write:", idle)
		status = 1
	}
	os.Exit(status)
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
