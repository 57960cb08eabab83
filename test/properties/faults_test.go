package properties_test

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A faultInjector drops a random subset of the writes, drops the responses of some that succeed, and now and then
// restarts the controllers or delays a watch.
type faultInjector struct {
	lags bool

	mu     sync.Mutex
	random *rand.Rand
}

func newFaultInjector(seed int, feed clustertest.Feed) *faultInjector {
	return &faultInjector{lags: feed == clustertest.ClientGo, random: rand.New(rand.NewPCG(uint64(seed), 0))}
}

func (x *faultInjector) percent() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.random.IntN(100)
}

func (x *faultInjector) inject(c *clustertest.Cluster) (stopFaults func()) {
	const longestLag = 2 * time.Second
	restarts, lags, stopped := make(chan struct{}, 1), make(chan string, 1), make(chan struct{})
	stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
		if !r.Writes() {
			return r.Send()
		}
		switch roll := x.percent(); {
		case roll < 20:
			return nil, faults.ErrLost
		case roll < 30:
			if response, err := r.Send(); err == nil {
				_ = response.Body.Close()
			}
			return nil, faults.ErrLost
		case roll < 32:
			trySend(restarts, struct{}{})
		case roll < 42 && x.lags:
			trySend(lags, r.Resource)
		}
		return r.Send()
	})
	var background sync.WaitGroup
	background.Go(func() {
		for {
			select {
			case <-restarts:
				c.StopControllers()
				c.StartControllers()
			case resource := <-lags:
				release := c.Lag(resource)
				<-time.After(longestLag * time.Duration(x.percent()) / 100)
				release()
			case <-stopped:
				return
			}
		}
	})
	return sync.OnceFunc(func() { stop(); close(stopped); background.Wait() })
}

func trySend[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
