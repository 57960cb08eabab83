package setpointtest

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/setpoint/setpoint/internal/base/bubble"
	"github.com/setpoint/setpoint/internal/testkit/stall"
)

// The first cluster in a bubble would replace the error handler too, but other tests may be reading it by then.
func init() { bubble.SkipErrorBackoff() }

// inBubble runs body in a synctest bubble, and watches from outside whether virtual time stalls. Nothing can end a
// stalled bubble, so it runs on a goroutine of its own, which can be abandoned.
//
// That goroutine writes returned, leftBehind and skipped before it closes done. They are read only after that.
func (o Options) inBubble(parent *testing.T, t TB, body func(t *testing.T, start func(TB) *Cluster)) {
	t.Helper()
	if bubble.Current() != "" {
		t.Fatalf("this test is in a synctest bubble already: call Run outside it, or use Start")
	}
	var (
		running    atomic.Pointer[Cluster]
		seconds    atomic.Uint64
		id         = make(chan bubble.ID, 1)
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
				leftBehind = strings.Contains(fmt.Sprint(cause), "blocked goroutines remain")
				if !leftBehind {
					panic(cause)
				}
			}
		}()
		synctest.Test(parent, func(t *testing.T) {
			id <- bubble.Current()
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
	switch explanation := stall.Watch(<-id, cmp.Or(o.StuckAfter, 10*time.Second), progress, done); {
	case explanation != "":
		t.Fatalf("%s", explanation)
	case leftBehind && !t.Failed():
		t.Logf("The test left goroutines behind, which will never run again.")
	case !returned || leftBehind:
		parent.FailNow() // synctest has called FailNow too, but on the other goroutine.
	case skipped:
		parent.SkipNow()
	}
}

// countSeconds counts virtual seconds, so that code outside the bubble can see whether its clock moves.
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
