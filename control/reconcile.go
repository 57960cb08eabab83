package control

import (
	"cmp"
	"context"
	"log/slog"
	"path"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// defaultWorkers mostly wait for the server, and the more write at once, the more share a commit.
	defaultWorkers = 16

	// defaultResync is only a safety net: reads subscribe, so a resync should find nothing to do.
	defaultResync = 12 * time.Hour

	// A plan that took d to compute rests for pace times d. Without that, an owner of n children
	// would be planned for each of their n changes, at a cost of n each time.
	pace = 4
	// longestRest matters when a plan only seemed costly, because the process was suspended.
	longestRest = 5 * time.Second
	// unpacedCost is a plan too cheap to be worth a timer.
	unpacedCost = time.Millisecond

	// After a slow write of its status an object rests for as long again. The server is busy, and
	// the next status then tells of several changes.
	slowStatus        = 5 * time.Millisecond
	longestStatusRest = 100 * time.Millisecond
)

// carried is what a task keeps from pass to pass. Losing it is safe.
type carried struct {
	gates    *gateWatch // nil until a write is refused
	backoff  backoff
	children newChildren
	failures []Failure
	reported bool // the last pass wrote a status that tells of its failures
	events   []Event
	doubts   doubts
	memory   Memory
	inquiry  inquiry
	told     []string // the writes that a dry run has reported

	changesLand time.Time // when the failed changes outside the cluster can no longer be made
}

func (c *carried) isEmpty() bool {
	return c.backoff.retries+len(c.children.all)+len(c.failures)+len(c.events)+len(c.doubts)+len(c.told) == 0 &&
		c.memory.note == nil && time.Now().After(c.changesLand)
}

// takeUp readies a task for a pass over the object with that UID.
func (t *task) takeUp(uid types.UID) {
	if t.carried != nil && t.uid != uid {
		t.gates.forget()
		t.carried = nil
	}
	if t.uid = uid; t.carried == nil {
		t.carried = &carried{}
	}
}

type reconciler[T Object] struct {
	Controller[T]
	handle *Handle
	queue  *queue
	aside  sync.WaitGroup // work that waits for too long to take a worker

	changesLand time.Time // as for a task, but those of an earlier process
}

func (c Controller[T]) run(ctx context.Context, h *Handle) {
	r := &reconciler[T]{Controller: c, handle: h, queue: newQueue(), changesLand: h.inheritedChangesLand()}
	r.queue.name, r.queue.measures = h.name, h.measures
	defer h.measures.track(r.queue)()
	defer r.queue.unsubscribe() // the cache outlives the term
	defer r.aside.Wait()
	var running sync.WaitGroup
	defer running.Wait()
	defer r.queue.close()
	for range cmp.Or(h.settings.Workers, defaultWorkers) {
		running.Go(func() {
			for t, o := r.queue.next(); t != nil; t, o = r.queue.next() {
				h.events.awaitRoom(ctx)
				r.reconcile(ctx, t, o)
			}
		})
	}
	if c.For.Resource == anyResource {
		running.Go(func() { r.followCatalog(ctx) })
	} else {
		defer r.follow(h.cache.table(c.For.Resource))()
	}
	resync := time.NewTicker(cmp.Or(h.settings.Resync, defaultResync))
	defer resync.Stop()
	for {
		select {
		case <-resync.C:
			r.queue.resync()
		case <-ctx.Done():
			return
		}
	}
}

func (c Controller[T]) concerns(obj Object) (concerned bool, err error) {
	subject, fits := obj.(T)
	if !fits || c.When == nil {
		return fits, nil
	}
	defer recoverInto(&err, "When")
	return c.When(subject), nil
}

// needsPass is true also if When panics, so that the pass fails and tells of it.
func (c Controller[T]) needsPass(obj Object) bool {
	concerned, err := c.concerns(obj)
	return concerned || err != nil
}

// follow queues the objects of a table as they change.
func (r *reconciler[T]) follow(t *table) (stop func()) {
	wanted := interest{matters: r.For.matters}
	return t.observe(
		func(obj Object) {
			if r.needsPass(obj) {
				r.queue.add(taskID{t, keyOf(obj)}, true)
			}
		},
		func(old, cur Object) {
			was, is := r.needsPass(old), r.needsPass(cur)
			switch {
			case is && (!was || t.touches(wanted, old, cur)):
				r.queue.add(taskID{t, keyOf(cur)}, false, t.changing)
			case was && !is:
				r.queue.add(taskID{t, keyOf(old)}, false) // to forget it
			}
		})
}

// followCatalog follows each kind for as long as it is served.
func (r *reconciler[T]) followCatalog(ctx context.Context) {
	changed := make(chan struct{}, 1)
	catalog := r.handle.cache.catalog
	defer catalog.observe(func(Object) { signal(changed) }, func(_, _ Object) { signal(changed) })()
	following := map[*table]func(){}
	for {
		var served []*table
		select {
		case <-changed:
			served = catalog.peek(objectKey{}).(*catalogObject).tables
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

// reconcile makes one pass over one object: it plans, writes, and says when to come back.
func (r *reconciler[T]) reconcile(ctx context.Context, t *task, o occasion) {
	r.began(t)
	t.reader.forget()
	cached := t.id.table.peek(t.id.key)
	concerned, err := r.concerns(cached)
	if !concerned && err == nil {
		t.takeUp("")
		r.ended(t, nil)
		r.queue.done(t, outcome{forget: true})
		return
	}
	t.takeUp(cached.GetUID())
	t.doubts.settle(r.handle.cache)
	if t.gates == nil && len(t.failures) > 0 {
		t.gates = newGateWatch(t.reader.wake)
	}
	if t.gates != nil && t.gates.renew(r.handle.cache, t.failures) {
		t.backoff = backoff{retries: min(t.backoff.retries, retriesAfterGate)}
	}

	p := &pass{handle: r.handle, subject: refTo(t.id.table.resource, cached), now: time.Now(), failures: t.failures, memory: t.memory, reader: &t.reader, occasion: o}
	p.inquiry, t.inquiry = t.inquiry, inquiry{}
	p.children = t.children.takeUp(cached.GetGeneration())
	var plan Plan[T]
	if err == nil {
		plan, err = r.plan(p, cached.(T))
	}
	if len(p.inquiry.open) > 0 {
		r.inquire(ctx, t, p.inquiry, o)
		r.queue.done(t, outcome{})
		return
	}
	cost := time.Since(p.now)
	finish := func() {
		if err == nil {
			err = worse(r.carryOut(ctx, t, p, cached.(T), plan), p.inquiry.err())
		}
		r.handle.measures.reconciled(r.Name, p.now, err)
		r.ended(t, err)
		r.queue.done(t, r.comeBack(ctx, t, p, cost, err))
	}
	if slices.ContainsFunc(plan.Writes, Write.isOutside) {
		r.aside.Go(finish)
	} else {
		finish()
	}
}

func (r *reconciler[T]) began(t *task) {
	if observer := r.handle.observer; observer != nil {
		observer.Began(r.keyOf(t))
	}
}

func (r *reconciler[T]) ended(t *task, err error) {
	if observer := r.handle.observer; observer != nil {
		observer.Ended(r.keyOf(t), err)
	}
}

func (r *reconciler[T]) keyOf(t *task) string {
	return r.Name + " " + path.Join(t.id.key.namespace, t.id.key.name)
}

// comeBack says when the next pass is due, after one whose plan had the given cost.
func (r *reconciler[T]) comeBack(ctx context.Context, t *task, p *pass, cost time.Duration, err error) outcome {
	next := outcome{wakeAt: p.wakeAt}
	if cost > unpacedCost {
		next.notBefore = p.now.Add(cost + min(pace*cost, longestRest))
	}
	if p.statusTook > slowStatus {
		if rested := time.Now().Add(min(p.statusTook, longestStatusRest)); rested.After(next.notBefore) {
			next.notBefore = rested
		}
	}
	if err == nil {
		t.backoff = backoff{}
		if t.gates.forget(); t.isEmpty() {
			t.carried = nil
		}
		return next
	}
	r.handle.measures.retried(r.Name)
	retryAt := t.backoff.fail(time.Now())
	if next.wakeAt.IsZero() || retryAt.Before(next.wakeAt) {
		next.wakeAt = retryAt
	}
	r.handle.logFailure(ctx, p.subject, err, slog.Duration("retryIn", time.Until(retryAt).Round(time.Millisecond)))
	return next
}

func (c Controller[T]) plan(p *pass, obj T) (plan Plan[T], err error) {
	defer recoverInto(&err, "the plan")
	p.implied = nil
	return c.Plan(View{p}, obj), nil
}

func (r *reconciler[T]) carryOut(ctx context.Context, t *task, p *pass, obj T, plan Plan[T]) (err error) {
	defer recoverInto(&err, "carrying out the plan") // which calls the methods of the objects
	b := &batch{handle: r.handle, subject: p.subject, occasion: p.occasion, why: plan.Why, doubts: &t.doubts, hold: func() func() { return r.queue.hold(t) }}
	defer func() { t.told = r.handle.tellStep(ctx, p.subject, b.why, b.made, t.told) }()
	if len(p.implied) > 0 {
		b.why = "its selector and the owners of its children disagree"
		return b.run(ctx, p.implied)
	}
	t.memory = plan.Memory
	admitted := t.children.admit(View{p}, r.keepFinalizers(t, p, plan.Writes))
	writes, doubtEnds := t.doubts.resolve(admitted, p.now, r.handle.term.Margin())
	certain := View{p}.Reached(doubtEnds)
	err = b.run(ctx, writes)
	if b.outsideFailed {
		t.changesLand = time.Now().Add(r.handle.term.Margin())
	}
	if b.memory != nil {
		t.memory = *b.memory
	}
	// A status that quotes a refusal brings the next pass at once. If each refusal has other words, as from a webhook
	// that adds a request ID, that would never end. So this pass keeps the earlier words.
	if t.reported && len(b.failures) > 0 && p.now.Before(t.backoff.due) {
		b.failures = t.failures
	}
	t.reported = false
	if len(t.failures) > 0 || len(b.failures) > 0 {
		t.failures, p.failures = b.failures, b.failures
		told, planErr := r.plan(p, obj)
		if planErr != nil {
			return planErr
		}
		plan.Status, plan.Events = told.Status, told.Events
		if len(p.inquiry.open)+len(p.implied) > 0 { // it went by what it does not know, and is dropped as a first plan would be
			var none T
			plan.Status, plan.Events = none, t.events
			if err == nil { // or else the retry brings the next pass
				r.queue.add(t.id, false, 0)
			}
		}
	}
	t.children.record(View{p}, b.made) // only now, since the cache need not show them to the second plan
	plan.Events = slices.Concat(plan.Events, t.children.warnings(View{p}))
	for _, event := range plan.Events {
		if !slices.Contains(t.events, event) {
			r.handle.Record(p.subject, event)
		}
	}
	t.events = plan.Events
	if b.wroteOutside { // no watch tells of that
		r.queue.add(t.id, false, 0)
	}
	if b.wroteSubject { // the version that status would be written to is gone, so that is left to the next pass
		r.queue.add(t.id, false, b.subjectRevision) // For may filter this change out
		return err
	}
	if !certain { // others would rely on a status that may be off by a child
		return err
	}
	if next, changed := withStatus(obj, plan.Status, p.now); changed {
		write := Write{Verb: Update, Target: p.subject, Subresource: "status", read: obj, body: next}
		sent := time.Now()
		err = worse(err, b.run(ctx, []Write{write}))
		p.statusTook, t.reported = time.Since(sent), len(t.failures) > 0
	}
	return err
}
