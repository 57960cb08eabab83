package overload

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// A request that finds no seat waits, for a while, in a queue of its user's own.
	maxQueueLength = 500
	maxQueueWait   = 5 * time.Second

	// extraGroupSeats is how far beyond a level's seats one group can get by spreading over many users.
	extraGroupSeats = 64
)

// A priorityLevel limits how many requests of one class run at once, and shares its seats among users:
//
//   - A user gets another seat while it holds fewer than are free. So one user can take half of the seats, a second
//     user half of the rest, and so on. A seat that comes free goes to the waiting user who holds the fewest.
//   - A user who holds none gets one even if none is free, unless the user's group is far over the limit by itself.
//   - Administrators take no seats from others and never wait for them. Each runs as many requests as a user could in
//     an empty level, and more if those do not finish.
//
// Its mu guards all fields below it. Whenever mu is free, no waiting request could have a seat, so a new request
// cannot overtake its user's queue. A seat is handed over under mu, by closing the waiter's channel and removing it
// from the queue. So a waiter that gives up and is no longer in the queue knows that it holds a seat.
type priorityLevel struct {
	seats int

	mu      sync.Mutex
	taken   int
	byGroup map[string]int
	shares  map[client]share
	queues  map[client][]chan struct{} // a request's channel is closed when it has been given a seat
}

// A share exists while its client holds a seat.
type share struct {
	held         int
	lastReleased time.Time // when one of its requests last finished while others waited
}

func newPriorityLevel(seats int) *priorityLevel {
	return &priorityLevel{
		seats: seats, byGroup: map[string]int{}, shares: map[client]share{}, queues: map[client][]chan struct{}{},
	}
}

// acquire reports whether the request got a seat, which it must then give back with release.
func (l *priorityLevel) acquire(ctx context.Context, c client) bool {
	seated, granted := l.tryAcquire(c)
	if granted == nil {
		return seated
	}
	for {
		select {
		case <-granted:
			return true
		case <-ctx.Done():
			return l.stopWaiting(c, granted, false)
		case <-time.After(maxQueueWait):
			// An administrator's queue that moves is worth waiting in: that keeps a flood of lists from filling memory.
			if !c.admin || !l.isMoving(c) {
				return l.stopWaiting(c, granted, c.admin)
			}
		}
	}
}

// tryAcquire takes a seat, or else a place in the queue, or neither.
func (l *priorityLevel) tryAcquire(c client) (seated bool, granted chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasSeatFor(c) {
		l.add(c, 1)
		return true, nil
	}
	if c.admin || len(l.queues[c]) < maxQueueLength {
		granted = make(chan struct{})
		l.queues[c] = append(l.queues[c], granted)
	}
	return false, granted
}

func (l *priorityLevel) isMoving(c client) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.shares[c].lastReleased) < maxQueueWait
}

// stopWaiting reports whether the request has a seat, which it may have been given a moment ago.
func (l *priorityLevel) stopWaiting(c client, granted chan struct{}, seatAnyway bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	place := slices.Index(l.queues[c], granted)
	if place < 0 {
		return true
	}
	l.dequeue(c, place)
	if seatAnyway {
		l.add(c, 1)
	}
	return seatAnyway
}

func (l *priorityLevel) release(c client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(c, -1)
	for len(l.queues) > 0 {
		next, found := l.nextToSeat()
		if !found {
			return
		}
		close(l.queues[next][0])
		l.dequeue(next, 0)
		l.add(next, 1)
	}
}

func (l *priorityLevel) nextToSeat() (next client, found bool) {
	for c := range l.queues {
		if l.hasSeatFor(c) && (!found || l.shares[c].held < l.shares[next].held) {
			next, found = c, true
		}
	}
	return next, found
}

func (l *priorityLevel) hasSeatFor(c client) bool {
	switch held := l.shares[c].held; {
	case c.admin:
		return held < l.seats/2
	case held == 0:
		return l.byGroup[c.group] < l.seats+extraGroupSeats
	default:
		return held < l.seats-l.taken
	}
}

func (l *priorityLevel) add(c client, seats int) {
	s := l.shares[c]
	s.held += seats
	if seats < 0 && len(l.queues) > 0 {
		s.lastReleased = time.Now()
	}
	if s.held == 0 {
		delete(l.shares, c)
	} else {
		l.shares[c] = s
	}
	if c.admin {
		return
	}
	l.taken += seats
	if c.group != "" {
		addCount(l.byGroup, c.group, seats)
	}
}

func (l *priorityLevel) dequeue(c client, place int) {
	l.queues[c] = slices.Delete(l.queues[c], place, place+1)
	if len(l.queues[c]) == 0 {
		delete(l.queues, c)
	}
}

// addCount keeps no zeros, so that the map does not grow with every key that it has seen.
func addCount(counts map[string]int, key string, n int) {
	counts[key] += n
	if counts[key] == 0 {
		delete(counts, key)
	}
}
