package overload

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxLevelWait is how long a request waits in the queue of its priority level, as upstream.
const maxLevelWait = 15 * time.Second

// A seat is a request's claim on a priority level.
type seat struct {
	level *level
	flow  flow
	user  string
	class *class
}

// levels limits how many requests of each priority level run at once:
//
//   - A level has its nominal part of the seats, and borrows those that other levels may lend and do not use. A lender
//     has its own seats back at once, so the sum can exceed the seats until the borrower's requests end.
//   - No user can keep another from an equal part of a level, nor from running one request of each class. Those get a
//     seat even if none is free.
//   - Other requests wait if the level has queues. Each user has a queue of their own for each flow, so that nobody
//     finds it filled by others. A seat that comes free goes to the flow that holds the fewest.
//
// Its mu guards byName and all that it leads to. A waiting request's user always holds a seat of the level, so a
// release is sure to follow. A seat is handed over as in a class.
type levels struct {
	seats int64

	mu     sync.Mutex
	byName map[string]*occupancy
}

// An occupancy is the state of one level. It is kept by name, and so outlasts changes of the rules.
type occupancy struct {
	held    int64
	byUser  map[string]int
	byFlow  map[flow]int
	byClass map[userClass]int
	waiting []*waiter // the oldest first
	queued  map[userFlow]int
}

type userClass struct {
	user  string
	class *class
}

type userFlow struct {
	user string
	flow flow
}

type waiter struct {
	seat
	granted chan struct{}
}

func newLevels(seats int) *levels {
	return &levels{seats: int64(seats), byName: map[string]*occupancy{}}
}

// acquire reports whether the request got its seat, which it must then give back with release.
func (l *levels) acquire(ctx context.Context, s seat) bool {
	seated, w := l.tryAcquire(s)
	if w == nil {
		return seated
	}
	select {
	case <-w.granted:
		return true
	case <-ctx.Done():
	case <-time.After(maxLevelWait):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-w.granted: // a moment ago
		return true
	default:
		l.byName[s.level.Name].dequeue(w)
		return false
	}
}

// tryAcquire takes a seat, or else a place in the queue, or neither.
func (l *levels) tryAcquire(s seat) (seated bool, w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := l.byName[s.level.Name]
	if o == nil {
		o = &occupancy{
			byUser: map[string]int{}, byFlow: map[flow]int{}, byClass: map[userClass]int{}, queued: map[userFlow]int{},
		}
		l.byName[s.level.Name] = o
	}
	limit := l.limit(s.level)
	o.seatWaiting(limit) // The limit may have risen, and those who wait come first.
	if o.hasSeatFor(s, limit) {
		o.add(s, 1)
		return true, nil
	}
	queuing, queue := s.level.Spec.Limited.LimitResponse.Queuing, userFlow{s.user, s.flow}
	if queuing == nil || int64(o.queued[queue]) >= int64(queuing.HandSize)*int64(queuing.QueueLengthLimit) {
		return false, nil
	}
	w = &waiter{s, make(chan struct{})}
	o.waiting = append(o.waiting, w)
	o.queued[queue]++
	return false, w
}

func (l *levels) release(s seat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := l.byName[s.level.Name]
	o.add(s, -1)
	if len(o.waiting) > 0 {
		newest := o.waiting[len(o.waiting)-1] // which has the latest rules
		o.seatWaiting(l.limit(newest.level))
	}
}

// limit returns how many seats a level can have just now.
func (l *levels) limit(of *level) int64 {
	var idle int64
	for _, other := range of.rules.levels {
		var held int64
		if o := l.byName[other.Name]; o != nil {
			held = o.held
		}
		if nominal := l.nominal(other); other != of {
			idle += min(percent(nominal, other.lendablePercent), nominal-held) // less than zero for a borrower
		}
	}
	nominal := l.nominal(of)
	if most := of.Spec.Limited.BorrowingLimitPercent; most != nil {
		idle = min(idle, percent(nominal, int64(*most)))
	}
	return nominal + max(idle, 0)
}

func (l *levels) nominal(of *level) int64 {
	all := max(of.rules.shares, 1)
	return (l.seats*of.shares + all - 1) / all
}

func percent(n, percent int64) int64 { return (n*percent + 50) / 100 }

func (o *occupancy) hasSeatFor(s seat, limit int64) bool {
	return o.held < limit || o.byClass[userClass{s.user, s.class}] == 0 ||
		int64(o.byUser[s.user]) < limit/int64(len(o.byUser))
}

func (o *occupancy) seatWaiting(limit int64) {
	for {
		var next *waiter
		for _, w := range o.waiting {
			if o.hasSeatFor(w.seat, limit) && (next == nil || o.byFlow[w.flow] < o.byFlow[next.flow]) {
				next = w
			}
		}
		if next == nil {
			return
		}
		o.dequeue(next)
		o.add(next.seat, 1)
		close(next.granted)
	}
}

func (o *occupancy) add(s seat, n int) {
	o.held += int64(n)
	addCount(o.byUser, s.user, n)
	addCount(o.byFlow, s.flow, n)
	addCount(o.byClass, userClass{s.user, s.class}, n)
}

func (o *occupancy) dequeue(w *waiter) {
	o.waiting = slices.DeleteFunc(o.waiting, func(other *waiter) bool { return other == w })
	addCount(o.queued, userFlow{w.user, w.flow}, -1)
}
