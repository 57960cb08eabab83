package setpointtest

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/setpoint/setpoint/internal/testkit/stall"
)

// The first cluster in a bubble would do this too, but other tests may be running by then.
func init() { stall.SkipErrorBackoffInBubbles() }

// inBubble runs body in virtual time, and watches it from outside. Nothing can end a stuck bubble, so
// it runs on a goroutine of its own, which can be left behind.
func (o Options) inBubble(parent *testing.T, t TB, body func(t *testing.T, start func(TB) *Cluster)) {
	t.Helper()
	if stall.Current() != "" {
		t.Fatalf("this test is in a synctest bubble already: call Run outside it, or use Start")
	}
	var (
		running    atomic.Pointer[Cluster]
		seconds    atomic.Uint64
		bubble     = make(chan stall.Bubble, 1)
		done       = make(chan struct{})
		returned   bool
		leftBehind bool
		skipped    bool
	)
	start := func(t TB) *Cluster {
		t.Helper()
		running.Store(o.start(t, virtualTime))
		return running.Load()
	}
	go func() {
		defer close(done)
		defer func() {
			if cause := recover(); cause != nil {
				if leftBehind = strings.Contains(fmt.Sprint(cause), "blocked goroutines remain"); !leftBehind {
					panic(cause)
				}
			}
		}()
		synctest.Test(parent, func(t *testing.T) {
			bubble <- stall.Current()
			t.Cleanup(countSeconds(&seconds))
			defer func() { skipped = t.Skipped() }()
			body(t, start)
		})
		returned = true
	}()
	progress := func() uint64 {
		if c := running.Load(); c != nil {
			return seconds.Load() + c.cluster.Revision()
		}
		return 0
	}
	switch explanation := stall.Watch(<-bubble, cmp.Or(o.StuckAfter, 10*time.Second), progress, done); {
	case explanation != "":
		t.Fatalf("%s", explanation)
	case leftBehind && !t.Failed():
		t.Logf("The test left goroutines behind, which will never run again.")
	case !returned || leftBehind:
		parent.FailNow() // synctest has called it too, but on the other goroutine
	case skipped:
		parent.SkipNow()
	}
}

// countSeconds shows the bubble's clock to the outside.
func countSeconds(seconds *atomic.Uint64) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for tick := time.Tick(time.Second); ; seconds.Add(1) {
			select {
			case <-tick:
			case <-stopped:
				return
			}
		}
	}()
	return func() { close(stopped) }
}
