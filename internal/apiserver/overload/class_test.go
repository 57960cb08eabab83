package overload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Random clients come, finish and give up. After each step the level must keep its invariants.
func TestAPriorityLevelKeepsItsInvariantsInAnyOrder(t *testing.T) {
	const seats = 8
	clients := []client{{name: "admin", admin: true}, {name: "ann"}, {name: "bob"}, {name: "a1", group: "a"}, {name: "a2", group: "a"}}
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			l, random := newClass(seats), rand.New(rand.NewPCG(seed, 0))
			var ends []context.CancelFunc
			var requests sync.WaitGroup
			for range 300 {
				switch step := random.IntN(20); {
				case step == 0:
					<-time.After(2 * time.Second)
				case step < 9 && len(ends) > 0:
					ends[random.IntN(len(ends))]()
				default:
					ctx, end := context.WithCancel(t.Context())
					c := clients[random.IntN(1+random.IntN(len(clients)))]
					ends = append(ends, end)
					requests.Go(func() {
						if l.acquire(ctx, c) {
							<-ctx.Done()
							l.release(c)
						} else if c.admin && ctx.Err() == nil {
							t.Errorf("seed %d: an administrator was refused", seed)
						}
					})
				}
				synctest.Wait()
				l.mu.Lock()
				for _, c := range clients {
					held := l.shares[c].held
					if len(l.queues[c]) > 0 && (held == 0 || l.hasSeatFor(c)) ||
						!c.admin && held > seats/2 || l.taken > seats+len(clients) {
						t.Errorf("seed %d: %s holds %d of %d seats, and has %d waiting", seed, c.name, held, l.taken, len(l.queues[c]))
					}
				}
				l.mu.Unlock()
			}
			for _, end := range ends {
				end()
			}
			requests.Wait()
			if l.taken+len(l.shares)+len(l.queues)+len(l.byGroup) != 0 {
				t.Errorf("seed %d: the empty level still has %v, %v and %v", seed, l.shares, l.queues, l.byGroup)
			}
		})
	}
}

func TestManyAccountsOfOneNamespaceKeepNobodyElseOut(t *testing.T) {
	l, streams, seated, opened := newClass(8), newStreamCounter(), 0, 0
	for i := range 1000 {
		account := client{name: fmt.Sprint("account-", i), group: "busy"}
		if ok, _ := l.tryAcquire(account); ok {
			seated++
		}
		if streams.open(account, 100) {
			opened += 100
		}
	}
	if seated != 8+extraGroupSeats || opened != streamsPerNamespace {
		t.Errorf("they got %d seats and %d streams", seated, opened)
	}
	for _, other := range []client{{name: "ann"}, {name: "account", group: "quiet"}, {name: "admin", admin: true}} {
		if ok, _ := l.tryAcquire(other); !ok || !streams.open(other, 1) {
			t.Errorf("%+v was kept out", other)
		}
	}
}

func TestASeatCostsNoAllocation(t *testing.T) {
	l, c := newClass(8), client{name: "account", group: "default"}
	if n := testing.AllocsPerRun(100, func() { l.acquire(t.Context(), c); l.release(c) }); n > 0 {
		t.Errorf("a request makes %v", n)
	}
}
