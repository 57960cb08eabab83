// Package workerpool runs functions on goroutines that it keeps. A write needs a deep stack, and growing one
// for each write would cost a good part of the write. BenchmarkWorkerPool, in the root package, measures that.
package workerpool

import (
	"sync"
	"sync/atomic"
)

// maxIdle bounds the stacks that are kept after a burst.
const maxIdle = 128

// A Pool has as many goroutines as there is work at once, so Go never waits. It is safe for concurrent use until Close.
//
// It has no lock. Work is handed over by an unbuffered channel, so only a goroutine that is idle can take it.
type Pool struct {
	work       chan func()
	idle       atomic.Int32
	goroutines sync.WaitGroup
}

// New returns a Pool, which must be closed.
func New() *Pool { return &Pool{work: make(chan func())} }

// Go calls f without waiting for it.
func (p *Pool) Go(f func()) {
	select {
	case p.work <- f:
	default:
		p.goroutines.Go(func() {
			GrowStack()
			for job := f; job != nil; job = p.next() {
				job()
			}
		})
	}
}

func (p *Pool) next() func() {
	defer p.idle.Add(-1)
	if p.idle.Add(1) > maxIdle {
		return nil
	}
	return <-p.work
}

// Each calls f for 0 to n-1, all at once, and waits for that.
func (p *Pool) Each(n int, f func(i int)) {
	var running sync.WaitGroup
	for i := 1; i < n; i++ {
		running.Add(1)
		p.Go(func() {
			defer running.Done()
			f(i)
		})
	}
	if n > 0 {
		f(0)
	}
	running.Wait()
}

// Close waits for all work. Go and Each must not be called from then on.
func (p *Pool) Close() {
	close(p.work)
	p.goroutines.Wait()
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
