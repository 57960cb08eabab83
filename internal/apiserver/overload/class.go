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

	// extraGroupSeats is how far beyond a class's seats one group can get by spreading over many users.
	extraGroupSeats = 64
)

// A class limits how many requests of one sort run at once, and shares its seats among users:
//
//   - A user gets another seat while it holds fewer than are free. So one user can take half of the seats, a second
//     user half of the rest, and so on. A seat that comes free goes to the waiting user who holds the fewest.
//   - A user who holds none gets one even if none is free, unless the user's group is far over the limit by itself.
//   - Administrators take no seats from others and never wait for them. Each runs as many requests as a user could in
//     an empty class, and more if those do not finish.
//
// Its mu guards all fields below it. Whenever mu is free, no waiting request could have a seat, so a new request
// cannot overtake its user's queue. A seat is handed over under mu, by closing the waiter's channel and removing it
// from the queue. So a waiter that gives up and is no longer in the queue knows that it holds a seat.
type class struct {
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

func newClass(seats int) *class {
	return &class{
		seats: seats, byGroup: map[string]int{}, shares: map[client]share{}, queues: map[client][]chan struct{}{},
	}
}

// acquire reports whether the request got a seat, which it must then give back with release.
func (k *class) acquire(ctx context.Context, c client) bool {
	seated, granted := k.tryAcquire(c)
	if granted == nil {
		return seated
	}
	for {
		select {
		case <-granted:
			return true
		case <-ctx.Done():
			return k.stopWaiting(c, granted, false)
		case <-time.After(maxQueueWait):
			// An administrator's queue that moves is worth waiting in: that keeps a flood of lists from filling memory.
			if !c.admin || !k.isMoving(c) {
				return k.stopWaiting(c, granted, c.admin)
			}
		}
	}
}

// tryAcquire takes a seat, or else a place in the queue, or neither.
func (k *class) tryAcquire(c client) (seated bool, granted chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.hasSeatFor(c) {
		k.add(c, 1)
		return true, nil
	}
	if c.admin || len(k.queues[c]) < maxQueueLength {
		granted = make(chan struct{})
		k.queues[c] = append(k.queues[c], granted)
	}
	return false, granted
}

func (k *class) isMoving(c client) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Since(k.shares[c].lastReleased) < maxQueueWait
}

// stopWaiting reports whether the request has a seat, which it may have been given a moment ago.
func (k *class) stopWaiting(c client, granted chan struct{}, seatAnyway bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	place := slices.Index(k.queues[c], granted)
	if place < 0 {
		return true
	}
	k.dequeue(c, place)
	if seatAnyway {
		k.add(c, 1)
	}
	return seatAnyway
}

func (k *class) release(c client) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.add(c, -1)
	for len(k.queues) > 0 {
		next, found := k.nextToSeat()
		if !found {
			return
		}
		close(k.queues[next][0])
		k.dequeue(next, 0)
		k.add(next, 1)
	}
}

func (k *class) nextToSeat() (next client, found bool) {
	for c := range k.queues {
		if k.hasSeatFor(c) && (!found || k.shares[c].held < k.shares[next].held) {
			next, found = c, true
		}
	}
	return next, found
}

func (k *class) hasSeatFor(c client) bool {
	switch held := k.shares[c].held; {
	case c.admin:
		return held < k.seats/2
	case held == 0:
		return k.byGroup[c.group] < k.seats+extraGroupSeats
	default:
		return held < k.seats-k.taken
	}
}

func (k *class) add(c client, seats int) {
	s := k.shares[c]
	s.held += seats
	if seats < 0 && len(k.queues) > 0 {
		s.lastReleased = time.Now()
	}
	if s.held == 0 {
		delete(k.shares, c)
	} else {
		k.shares[c] = s
	}
	if c.admin {
		return
	}
	k.taken += seats
	if c.group != "" {
		addCount(k.byGroup, c.group, seats)
	}
}

func (k *class) dequeue(c client, place int) {
	k.queues[c] = slices.Delete(k.queues[c], place, place+1)
	if len(k.queues[c]) == 0 {
		delete(k.queues, c)
	}
}

// addCount keeps no zeros, so that the map does not grow with every key that it has seen.
func addCount[K comparable](counts map[K]int, key K, n int) {
	counts[key] += n
	if counts[key] == 0 {
		delete(counts, key)
	}
}
