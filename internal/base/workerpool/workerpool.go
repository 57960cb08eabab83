// Package workerpool runs functions on goroutines that it keeps. A write needs a deep stack, and growing one
// for each write would cost a good part of the write.
package workerpool

import (
	"sync"
	"sync/atomic"
)

// mostIdle bounds the stacks that are kept after a burst.
const mostIdle = 128

// A Crew has as many goroutines as there is work at once.
type Crew struct {
	work    chan func()
	idle    atomic.Int32
	members sync.WaitGroup
}

// New returns a Crew, which must be dismissed.
func New() *Crew { return &Crew{work: make(chan func())} }

// Go calls f without waiting for it.
func (c *Crew) Go(f func()) {
	select {
	case c.work <- f:
	default:
		c.members.Go(func() {
			GrowStack()
			for job := f; job != nil; job = c.next() {
				job()
			}
		})
	}
}

func (c *Crew) next() func() {
	defer c.idle.Add(-1)
	if c.idle.Add(1) > mostIdle {
		return nil
	}
	return <-c.work
}

// Each calls f for 0 to n-1, all at once, and waits for that.
func (c *Crew) Each(n int, f func(i int)) {
	var running sync.WaitGroup
	for i := 1; i < n; i++ {
		running.Add(1)
		c.Go(func() {
			defer running.Done()
			f(i)
		})
	}
	if n > 0 {
		f(0)
	}
	running.Wait()
}

// Dismiss waits for all work. Nobody may bring more.
func (c *Crew) Dismiss() {
	close(c.work)
	c.members.Wait()
}

// GrowStack gives a new goroutine the stack that a write needs in one step, while there is little to copy.
//
//go:noinline
func GrowStack() {
	var room [12 << 10]byte
	touch(room[:])
}

//go:noinline
func touch([]byte) {}
