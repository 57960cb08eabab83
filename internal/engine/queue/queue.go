// Package queue is the work queue of one controller. Unlike client-go's, it keeps state for each key, serves changes
// before a resync's backlog, and can hold a key back until the cache shows its writes.
package queue

import (
	"container/list"
	"sync"
	"time"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/engine/metrics"
)

// A Queue hands each task that is due to one worker at a time. It is safe for concurrent use.
//
// Its invariants are:
//
//   - A task is in at most one lane, and only while it is due, is not running and has no hold.
//   - A change that comes while a task runs or is held is never lost. The task stays due, and is queued afterwards.
//   - A task is removed only by Done, and only if it is neither due nor held.
//
// mu guards the queue and the unexported fields of all its tasks. It is taken while a cache table is locked, so the
// queue calls nothing but the metrics while it holds it.
type Queue[K comparable, S any] struct {
	name    string
	metrics *metrics.Metrics

	mu            sync.Mutex
	workAvailable sync.Cond
	tasks         map[K]*Task[K, S]
	// The two lanes: fresh has the tasks that something has changed for, and backlog those of a start or a resync.
	fresh, backlog list.List
	served         uint
	closed         bool
}

// A Task is the queue's entry for one object.
type Task[K comparable, S any] struct {
	Key K
	// State belongs to the worker that has the task from Next, until that calls Done and has released its holds.
	State S

	element   *list.Element // in lane, while the task waits for a worker
	lane      *list.List
	since     time.Time // when it was queued, or began to run
	causes    []uint64  // the revisions that have made it due
	due       bool      // something has changed since the last reconcile began
	running   bool
	holds     int
	notBefore time.Time
	wakeAt    time.Time
	timer     *time.Timer
}

// A Reason is why a reconcile runs. It goes into the server's trace.
type Reason struct {
	Trigger trace.Trigger
	// Causes are the revisions of the changes that made the object due.
	Causes []uint64
}

// An Outcome says when a task runs next.
type Outcome struct {
	Forget    bool      // the object is gone
	WakeAt    time.Time // run then, if nothing changes earlier
	NotBefore time.Time // and whatever changes, not earlier than this
}

// backlogShare gives the backlog one turn in so many, so that steady change cannot starve it.
const backlogShare = 16

// New returns an empty queue, which has the given name in the metrics.
func New[K comparable, S any](name string, m *metrics.Metrics) *Queue[K, S] {
	q := &Queue[K, S]{name: name, metrics: m, tasks: map[K]*Task[K, S]{}}
	q.workAvailable.L = &q.mu
	return q
}

// Add makes an object due, as part of the backlog or because of the changes with the given revisions.
func (q *Queue[K, S]) Add(id K, backlog bool, causes ...uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	t := q.tasks[id]
	if t == nil {
		t = &Task[K, S]{Key: id}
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

// Resync puts every known object into the backlog.
func (q *Queue[K, S]) Resync() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tasks {
		t.due = true
		q.schedule(t, &q.backlog)
	}
}

// schedule queues a task if it can run now, and otherwise sets its timer. The caller holds q.mu.
func (q *Queue[K, S]) schedule(t *Task[K, S], lane *list.List) {
	if t.running || t.holds > 0 || q.closed {
		return
	}
	if t.element != nil {
		if lane == t.lane || lane == &q.backlog {
			return
		}
		t.lane.Remove(t.element)
	}
	now := time.Now()
	t.due = t.due || !t.wakeAt.IsZero() && !t.wakeAt.After(now)
	switch {
	case t.due && !t.notBefore.After(now):
		if t.element == nil {
			t.since = now
			q.metrics.Queued(q.name)
		}
		t.element, t.lane = lane.PushBack(t), lane
		q.workAvailable.Signal()
	case t.due:
		q.setTimer(t, t.notBefore.Sub(now))
	case !t.wakeAt.IsZero():
		q.setTimer(t, t.wakeAt.Sub(now))
	}
}

func (q *Queue[K, S]) setTimer(t *Task[K, S], after time.Duration) {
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

// Next waits for a task. It returns nil once the queue is closed.
func (q *Queue[K, S]) Next() (*Task[K, S], Reason) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.fresh.Len()+q.backlog.Len() == 0 && !q.closed {
		q.workAvailable.Wait()
	}
	if q.closed {
		return nil, Reason{}
	}
	lane := &q.fresh
	q.served++
	if q.fresh.Len() == 0 || q.backlog.Len() > 0 && q.served%backlogShare == 0 {
		lane = &q.backlog
	}
	t := lane.Remove(lane.Front()).(*Task[K, S])
	o := Reason{trace.Timer, t.causes}
	if len(t.causes) > 0 {
		o.Trigger = trace.Changed
	} else if lane == &q.backlog {
		o.Trigger = trace.Resync
	}
	t.element, t.causes, t.due, t.running, t.wakeAt = nil, nil, false, true, time.Time{}
	t.stopTimer()
	q.metrics.Dequeued(q.name, t.since)
	t.since = time.Now()
	return t, o
}

// Done gives back a task that Next returned.
func (q *Queue[K, S]) Done(t *Task[K, S], o Outcome) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.metrics.Worked(q.name, t.since)
	t.running, t.wakeAt, t.notBefore = false, o.WakeAt, o.NotBefore
	if o.Forget && !t.due && t.holds == 0 {
		delete(q.tasks, t.Key)
		return
	}
	q.schedule(t, &q.fresh)
}

// Hold keeps a running task from running again until release is called.
func (q *Queue[K, S]) Hold(t *Task[K, S]) (release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.holds++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		t.holds--
		q.schedule(t, &q.fresh)
	}
}

// Close drops the waiting tasks, and makes Next return nil.
func (q *Queue[K, S]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.metrics.Abandoned(q.name, q.fresh.Len()+q.backlog.Len())
	for _, t := range q.tasks {
		t.stopTimer()
	}
	q.workAvailable.Broadcast()
}

// Tasks returns all tasks. The queue must be closed and its workers must have ended, so that they no longer change.
func (q *Queue[K, S]) Tasks() map[K]*Task[K, S] { return q.tasks }

// InProgress returns for how long each of the running tasks has been at work.
func (q *Queue[K, S]) InProgress() (durations []time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tasks {
		if t.running {
			durations = append(durations, time.Since(t.since))
		}
	}
	return durations
}

func (t *Task[K, S]) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// maxCauses bounds what a task remembers of the changes that wake it: the first ones, and the latest.
const maxCauses = 8

// withCause appends a revision. It takes 0 for a change whose revision is not known, as after a fresh list.
func withCause(causes []uint64, revision uint64) []uint64 {
	switch last := len(causes) - 1; {
	case last >= 0 && (revision == 0 || causes[last] == revision):
	case last == maxCauses-1 || last >= 0 && causes[last] == 0:
		causes[last] = revision
	default:
		causes = append(causes, revision)
	}
	return causes
}
