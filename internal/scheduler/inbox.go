package scheduler

import (
	"context"
	"sync"
)

// An inbox passes work to the goroutine that owns the state. Posting never blocks, since the cache
// posts with its lock held.
type inbox struct {
	arrived chan struct{}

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
