package control

import (
	"container/list"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/trace"
)

// A task is what the runtime remembers about one object of a controller.
type task struct {
	id     taskID
	uid    types.UID
	reader reader
	// carried is nil between passes unless it holds something. Most tasks are one Pod's, with nothing to carry.
	*carried

	// The queue's lock guards the rest.
	place     *list.Element // in lane, while the task waits for a worker
	lane      *list.List
	since     time.Time // when it got its place, or began to run
	causes    []uint64  // the revisions that have made it due
	due       bool      // something changed since the last pass began
	running   bool
	fences    int
	notBefore time.Time
	wakeAt    time.Time
	timer     *time.Timer
}

type taskID struct {
	table *table
	key   objectKey
}

// A queue hands each due task to one worker at a time, fresh changes first.
type queue struct {
	name     string
	measures *measures

	mu             sync.Mutex
	workAvailable  sync.Cond
	tasks          map[taskID]*task
	fresh, backlog list.List
	served         uint
	closed         bool
}

// backlogShare gives the backlog one turn in so many, so that steady change cannot starve it.
const backlogShare = 16

func newQueue() *queue {
	q := &queue{tasks: map[taskID]*task{}}
	q.workAvailable.L = &q.mu
	return q
}

// add makes an object due, as part of the backlog or because of the changes with the given revisions.
func (q *queue) add(id taskID, backlog bool, causes ...uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	t := q.tasks[id]
	if t == nil {
		t = &task{id: id}
		t.reader.wake = func(revision uint64) { q.add(t.id, false, revision) }
		q.tasks[id] = t
	}
	for _, revision := range causes {
		t.causes = withCause(t.causes, revision)
	}
	t.due = true
	if backlog {
		q.schedule(t, &q.backlog)
	} else {
		q.schedule(t, &q.fresh)
	}
}

// resync puts every known object into the backlog.
func (q *queue) resync() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tasks {
		t.due = true
		q.schedule(t, &q.backlog)
	}
}

// schedule puts a task in line if it can run now, and otherwise sets its timer.
func (q *queue) schedule(t *task, lane *list.List) {
	if t.running || t.fences > 0 || q.closed {
		return
	}
	if t.place != nil {
		if lane == t.lane || lane == &q.backlog {
			return
		}
		t.lane.Remove(t.place)
	}
	now := time.Now()
	t.due = t.due || !t.wakeAt.IsZero() && !t.wakeAt.After(now)
	switch {
	case t.due && !t.notBefore.After(now):
		if t.place == nil {
			t.since = now
			q.measures.queued(q.name)
		}
		t.place, t.lane = lane.PushBack(t), lane
		q.workAvailable.Signal()
	case t.due:
		q.setTimer(t, t.notBefore.Sub(now))
	case !t.wakeAt.IsZero():
		q.setTimer(t, t.wakeAt.Sub(now))
	}
}

func (q *queue) setTimer(t *task, after time.Duration) {
	if t.timer != nil {
		t.timer.Reset(after)
		return
	}
	t.timer = time.AfterFunc(after, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.schedule(t, &q.fresh)
	})
}

// next waits for a task. It returns nil once the queue is closed.
func (q *queue) next() (*task, occasion) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.fresh.Len()+q.backlog.Len() == 0 && !q.closed {
		q.workAvailable.Wait()
	}
	if q.closed {
		return nil, occasion{}
	}
	lane := &q.fresh
	if q.served++; q.fresh.Len() == 0 || q.backlog.Len() > 0 && q.served%backlogShare == 0 {
		lane = &q.backlog
	}
	t := lane.Remove(lane.Front()).(*task)
	o := occasion{trace.Timer, t.causes}
	if len(t.causes) > 0 {
		o.trigger = trace.Changed
	} else if lane == &q.backlog {
		o.trigger = trace.Resync
	}
	t.place, t.causes, t.due, t.running, t.wakeAt = nil, nil, false, true, time.Time{}
	t.stopTimer()
	q.measures.dequeued(q.name, t.since)
	t.since = time.Now()
	return t, o
}

// An outcome says when a task runs next.
type outcome struct {
	forget    bool      // the object is gone
	wakeAt    time.Time // run then, if nothing changes earlier
	notBefore time.Time // and whatever changes, not earlier than this
}

func (q *queue) done(t *task, o outcome) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.measures.worked(q.name, t.since)
	t.running, t.wakeAt, t.notBefore = false, o.wakeAt, o.notBefore
	if o.forget && !t.due && t.fences == 0 {
		delete(q.tasks, t.id)
		return
	}
	q.schedule(t, &q.fresh)
}

// hold keeps a task from running until release is called.
func (q *queue) hold(t *task) (release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.fences++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		t.fences--
		q.schedule(t, &q.fresh)
	}
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.measures.abandoned(q.name, q.fresh.Len()+q.backlog.Len())
	for _, t := range q.tasks {
		t.stopTimer()
	}
	q.workAvailable.Broadcast()
}

// unsubscribe withdraws all questions. The queue is closed and its workers have ended, so its tasks no longer change.
func (q *queue) unsubscribe() {
	for _, t := range q.tasks {
		if t.reader.forget(); t.carried != nil {
			t.gates.forget()
		}
	}
}

// inProgress returns for how long each of the running tasks has been at work.
func (q *queue) inProgress() (durations []time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tasks {
		if t.running {
			durations = append(durations, time.Since(t.since))
		}
	}
	return durations
}

func (t *task) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}
