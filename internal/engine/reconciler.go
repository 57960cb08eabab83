package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/object"
	"github.com/setpoint/setpoint/internal/engine/queue"
)

const (
	// defaultWorkers is high because workers mostly wait for the server, and writes that are sent together share a
	// commit.
	defaultWorkers = 16

	// defaultResync is only a safety net: reads subscribe, so a resync should find nothing to do.
	defaultResync = 12 * time.Hour

	// A plan that took d to compute rests for restFactor times d. Without that, an owner of n children
	// would be planned for each of their n changes, at a cost of n each time.
	restFactor = 4
	// longestRest matters when a plan only seemed costly, because the process was suspended.
	longestRest = 5 * time.Second
	// negligibleCost is that of a plan too cheap to be worth a timer.
	negligibleCost = time.Millisecond

	// After a slow write of its status an object rests for as long again. The server is busy, and
	// the next status then covers several changes.
	slowStatus        = 5 * time.Millisecond
	longestStatusRest = 100 * time.Millisecond
)

// A reconciler runs the workers of one controller, for one term.
type reconciler struct {
	*Controller
	handle *Handle
	queue  *queue.Queue[taskKey, taskState]
	// background has the work that waits too long to keep a worker: questions, and changes outside the cluster.
	background sync.WaitGroup

	outsideChangesLand time.Time // as in a task's state, but for the changes of an earlier process
}

// A task is one object of one controller.
type task = queue.Task[taskKey, taskState]

type taskKey struct {
	table *cache.Table
	key   object.Key
}

// A taskState belongs to the goroutine that has the task.
type taskState struct {
	uid    types.UID
	reader cachedReader
	// remembered is nil between reconciles unless it holds something. Most tasks are for one Pod, with nothing to keep.
	*remembered
}

// remembered is what a task keeps from one reconcile to the next. Losing it is safe.
type remembered struct {
	retry         retryState
	admission     *admissionWatch // nil until a write is refused
	failures      []Failure
	reported      bool // the last reconcile wrote a status that reports its failures
	unknownWrites unknownWrites
	children      recentChildren
	events        []events.Event // those of the last plan, which are not recorded again
	memory        Memory
	questions     questions
	lastReported  []string // the writes that a dry run has last reported

	outsideChangesLand time.Time // when the failed changes outside the cluster can no longer take effect
}

func (m *remembered) isEmpty() bool {
	held := len(m.children.all) + len(m.failures) + len(m.events) + len(m.unknownWrites) + len(m.lastReported)
	return held == 0 && m.retry.retries == 0 && m.memory.Note == nil && time.Now().After(m.outsideChangesLand)
}

// begin readies the state for a reconcile of the object with that UID. A new object of the same name inherits nothing.
func (s *taskState) begin(uid types.UID) {
	if s.remembered != nil && s.uid != uid {
		s.admission.stop()
		s.remembered = nil
	}
	s.uid = uid
	if s.remembered == nil {
		s.remembered = &remembered{}
	}
}

// runReconciler returns once the context has ended and all work has stopped.
func (c *Controller) runReconciler(ctx context.Context, h *Handle) {
	r := &reconciler{
		Controller: c, handle: h, queue: queue.New[taskKey, taskState](c.Name, h.metrics),
		outsideChangesLand: h.earlierOutsideChangesLand(),
	}
	defer h.metrics.TrackQueue(c.Name, r.queue.InProgress)()
	// These run from last to first: close the queue, wait for the workers, then for what they started, and unsubscribe.
	defer r.unsubscribe()
	defer r.background.Wait()
	var running sync.WaitGroup
	defer running.Wait()
	defer r.queue.Close()

	settings := h.host.Settings[c.Name]
	for range cmp.Or(settings.Workers, h.opts.Workers, defaultWorkers) {
		running.Go(func() {
			for t, reason := r.queue.Next(); t != nil; t, reason = r.queue.Next() {
				h.events.Throttle(ctx)
				r.reconcile(ctx, t, reason)
			}
		})
	}
	if c.For == object.AnyResource {
		running.Go(func() { r.followCatalog(ctx) })
	} else {
		for _, t := range h.cache.Tables(c.For) {
			defer r.follow(t)()
		}
	}
	resync := time.NewTicker(cmp.Or(settings.Resync, h.opts.Resync, defaultResync))
	defer resync.Stop()
	for {
		select {
		case <-resync.C:
			r.queue.Resync()
		case <-ctx.Done():
			return
		}
	}
}

// unsubscribe withdraws all that the tasks have read, because the cache outlives the term.
func (r *reconciler) unsubscribe() {
	for _, t := range r.queue.Tasks() {
		t.State.reader.subscriber.Unsubscribe()
		if t.State.remembered != nil {
			t.State.admission.stop()
		}
	}
}

// isQueued is true also if When panics, so that the reconcile fails and logs it.
func (r *reconciler) isQueued(obj object.Object) bool {
	selected, err := r.selects(obj)
	return selected || err != nil
}

// follow queues the objects of a table as they change.
func (r *reconciler) follow(t *cache.Table) (stop func()) {
	wanted := cache.Filter{Matters: r.Matters}
	return t.Observe(
		func(obj object.Object) {
			if r.isQueued(obj) {
				r.queue.Add(taskKey{t, object.KeyOf(obj)}, true)
			}
		},
		func(old, cur object.Object, revision uint64) {
			was, is := r.isQueued(old), r.isQueued(cur)
			switch {
			case is && (!was || t.Matters(wanted, old, cur)):
				r.queue.Add(taskKey{t, object.KeyOf(cur)}, false, revision)
			case was && !is:
				r.queue.Add(taskKey{t, object.KeyOf(old)}, false) // to forget it
			}
		})
}

// followCatalog follows each kind for as long as it is served.
func (r *reconciler) followCatalog(ctx context.Context) {
	changed := make(chan struct{}, 1)
	notify := func(_, _ object.Object, _ uint64) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	catalog := r.handle.cache.Table(object.AnyResource, "")
	defer catalog.Observe(func(object.Object) { notify(nil, nil, 0) }, notify)()
	following := map[*cache.Table]func(){}
	for {
		var served []*cache.Table
		select {
		case <-changed:
			served = r.handle.cache.CatalogTables()
		case <-ctx.Done():
		}
		for t, stop := range following {
			if !slices.Contains(served, t) {
				stop()
				delete(following, t)
			}
		}
		if ctx.Err() != nil {
			return
		}
		for _, t := range served {
			if following[t] == nil {
				following[t] = r.follow(t)
			}
		}
	}
}
