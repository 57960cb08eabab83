package apiserver

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// A request that finds no seat waits, for a while, in a queue of its user's own.
	longestQueue = 500
	longestWait  = 5 * time.Second

	// extraGroupSeats is how far beyond a lane's seats one group can get by spreading over many users.
	extraGroupSeats = 64
)

// A lane limits how many requests of one class run at once, and shares its seats out among users:
//
//   - A user gets another seat while it holds fewer than are free. So one user can take half of the seats, a second
//     user half of the rest, and so on. A seat that comes free goes to the waiting user who holds the fewest.
//   - A user who holds none gets one even if none is free, unless the user's group is far over the limit by itself.
//   - Administrators take no seats from others and never wait for them. Each runs as many requests as a user could in
//     an empty lane, and more if those do not finish.
//
// Whenever mu is free, no waiting request could have a seat. So a new request cannot overtake its user's queue.
type lane struct {
	seats int

	mu      sync.Mutex
	taken   int
	byGroup map[string]int
	shares  map[client]share
	queues  map[client][]chan struct{} // a request's channel is closed when it has been given a seat
}

// A share exists while its client holds a seat.
type share struct {
	held     int
	lastLeft time.Time // when one of its requests last finished while others waited
}

func newLane(seats int) *lane {
	return &lane{seats: seats, byGroup: map[string]int{}, shares: map[client]share{}, queues: map[client][]chan struct{}{}}
}

// enter reports whether the request got a seat, which it must then give back with leave.
func (l *lane) enter(ctx context.Context, c client) bool {
	seated, turn := l.tryEnter(c)
	if turn == nil {
		return seated
	}
	for {
		select {
		case <-turn:
			return true
		case <-ctx.Done():
			return l.stopWaiting(c, turn, false)
		case <-time.After(longestWait):
			// An administrator's queue that moves is worth waiting in: that keeps a flood of lists from filling memory.
			if !c.admin || !l.isMoving(c) {
				return l.stopWaiting(c, turn, c.admin)
			}
		}
	}
}

// tryEnter takes a seat, or else a place in the queue, or neither.
func (l *lane) tryEnter(c client) (seated bool, turn chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasSeatFor(c) {
		l.add(c, 1)
		return true, nil
	}
	if c.admin || len(l.queues[c]) < longestQueue {
		turn = make(chan struct{})
		l.queues[c] = append(l.queues[c], turn)
	}
	return false, turn
}

func (l *lane) isMoving(c client) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.shares[c].lastLeft) < longestWait
}

// stopWaiting reports whether the request has a seat, which it may have been given a moment ago.
func (l *lane) stopWaiting(c client, turn chan struct{}, enterAnyway bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	place := slices.Index(l.queues[c], turn)
	if place < 0 {
		return true
	}
	l.dequeue(c, place)
	if enterAnyway {
		l.add(c, 1)
	}
	return enterAnyway
}

func (l *lane) leave(c client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(c, -1)
	for len(l.queues) > 0 {
		next, found := l.nextInTurn()
		if !found {
			return
		}
		close(l.queues[next][0])
		l.dequeue(next, 0)
		l.add(next, 1)
	}
}

func (l *lane) nextInTurn() (next client, found bool) {
	for c := range l.queues {
		if l.hasSeatFor(c) && (!found || l.shares[c].held < l.shares[next].held) {
			next, found = c, true
		}
	}
	return next, found
}

func (l *lane) hasSeatFor(c client) bool {
	switch held := l.shares[c].held; {
	case c.admin:
		return held < l.seats/2
	case held == 0:
		return l.byGroup[c.group] < l.seats+extraGroupSeats
	default:
		return held < l.seats-l.taken
	}
}

func (l *lane) add(c client, seats int) {
	s := l.shares[c]
	s.held += seats
	if seats < 0 && len(l.queues) > 0 {
		s.lastLeft = time.Now()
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

func (l *lane) dequeue(c client, place int) {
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
