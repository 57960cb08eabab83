package store

import (
	"sync"
)

// A queue holds the changes that a watcher has yet to send. The commit pushes, under Store.mu, and the watcher's
// goroutine drains. Its mu guards changes, bytes and fanOut.
type queue struct {
	limit          int
	nonEmpty       chan struct{}
	progressWanted chan struct{}

	mu      sync.Mutex
	changes []*watchEvent
	bytes   int
	fanOut  int // how many watchers were offered the last change along with this one
}

func newQueue(limit int) queue {
	return queue{limit: limit, nonEmpty: make(chan struct{}, 1), progressWanted: make(chan struct{}, 1)}
}

// push reports whether there was room.
func (q *queue) push(c *watchEvent, fanOut int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.changes) == q.limit || q.bytes > historyBytes {
		return false
	}
	q.changes, q.fanOut = append(q.changes, c), fanOut
	q.bytes += c.old.size()
	signal(q.nonEmpty)
	return true
}

func (q *queue) drain() []*watchEvent {
	q.mu.Lock()
	defer q.mu.Unlock()
	changes := q.changes
	q.changes, q.bytes = nil, 0
	return changes
}

func (q *queue) lastFanOut() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.fanOut
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
