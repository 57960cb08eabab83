package scheduler

import (
	"context"
	"sync"
)

// An inbox passes work to the goroutine that owns the state.
//
// The cache posts its events with its own lock held, so the lock order is the cache's lock, then mu. No other lock is
// taken while mu is held, post never waits for the receiver, and deliver runs the work after releasing mu.
type inbox struct {
	// arrived holds a token whenever posts is not empty, except while deliver is about to take them.
	arrived chan struct{}

	// mu guards posts.
	mu    sync.Mutex
	posts []func()
}

func newInbox() *inbox { return &inbox{arrived: make(chan struct{}, 1)} }

func (i *inbox) post(work func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.posts = append(i.posts, work)
	select {
	case i.arrived <- struct{}{}:
	default:
	}
}

// deliver waits for posts and runs them in order. It returns false once ctx ends.
func (i *inbox) deliver(ctx context.Context) bool {
	select {
	case <-i.arrived:
	case <-ctx.Done():
	}
	i.mu.Lock()
	posts := i.posts
	i.posts = nil
	i.mu.Unlock()
	for _, work := range posts {
		work()
	}
	return ctx.Err() == nil
}
