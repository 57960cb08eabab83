package engine

import (
	"context"
	"log/slog"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/engine/object"
	"github.com/setpoint/setpoint/internal/engine/queue"
)

// reconcile plans one object, sends the writes, and gives the task back to the queue with the time of its next run.
func (r *reconciler) reconcile(ctx context.Context, t *task, reason queue.Reason) {
	r.began(t)
	state := &t.State
	if state.reader.cache == nil {
		state.reader.cache = r.handle.cache
		state.reader.subscriber.Wake = func(revision uint64) { r.queue.Add(t.Key, false, revision) }
	}
	state.reader.subscriber.Unsubscribe()
	cached := t.Key.table.Peek(t.Key.key)
	selected, err := r.selects(cached)
	if !selected && err == nil {
		state.begin("")
		r.ended(t, nil)
		r.queue.Done(t, queue.Outcome{Forget: true})
		return
	}
	p := r.prepare(t, cached, reason)
	var plan Plan
	if err == nil {
		plan, err = r.plan(p, cached)
	}
	if len(p.questions.open) > 0 {
		r.fetchAnswers(ctx, t, p.questions, reason)
		r.queue.Done(t, queue.Outcome{})
		return
	}
	cost := time.Since(p.Now)
	finish := func() {
		if err == nil {
			err = moreSerious(r.execute(ctx, t, p, cached, plan), p.questions.err())
		}
		r.handle.metrics.Reconciled(r.Name, p.Now, err)
		r.ended(t, err)
		r.queue.Done(t, r.nextRun(ctx, t, p, cost, err))
	}
	if slices.ContainsFunc(plan.Writes, Write.isOutside) {
		r.background.Go(finish)
	} else {
		finish()
	}
}

// prepare brings what a task remembers up to date, and returns what its plan will see.
func (r *reconciler) prepare(t *task, obj object.Object, reason queue.Reason) *Reconcile {
	state := &t.State
	state.begin(obj.GetUID())
	state.unknownWrites.forgetShown(r.handle.cache)
	if state.admission == nil && len(state.failures) > 0 {
		state.admission = newAdmissionWatch(state.reader.subscriber.Wake)
	}
	if state.admission != nil && state.admission.renew(r.handle.cache, state.failures) {
		state.retry = retryState{retries: min(state.retry.retries, retriesAfterAdmissionChange)}
	}
	p := &Reconcile{
		Subject: object.RefTo(t.Key.table.Resource(), obj), Now: time.Now(), Failures: state.failures, Memory: state.memory,
		handle: r.handle, reader: &state.reader, reason: reason,
		children: state.children.forGeneration(obj.GetGeneration()), questions: state.questions,
	}
	state.questions = questions{}
	return p
}

// execute sends a plan's writes, records its events, and then writes its status.
func (r *reconciler) execute(ctx context.Context, t *task, p *Reconcile, obj object.Object, plan Plan) (err error) {
	defer object.RecoverInto(&err, "carrying out the plan") // which calls the methods of the objects
	b := &batch{
		handle: r.handle, subject: p.Subject, reason: p.reason, why: plan.Why, unknownWrites: &t.State.unknownWrites,
		hold: func() func() { return r.queue.Hold(t) },
	}
	defer func() {
		t.State.lastReported = r.handle.logWrites(ctx, p.Subject, b.why, b.succeeded, t.State.lastReported)
	}()
	if len(p.implied) > 0 {
		b.why = "its selector and the owners of its children disagree"
		return b.run(ctx, p.implied)
	}
	t.State.memory = plan.Memory
	admitted := t.State.children.admit(p, r.keepFinalizers(t, p, plan.Writes))
	writes, waitUntil := t.State.unknownWrites.resolve(admitted, p.Now, r.handle.term.Margin())
	certain := p.Reached(waitUntil)
	err = b.run(ctx, writes)
	if b.outsideFailed {
		t.State.outsideChangesLand = time.Now().Add(r.handle.term.Margin())
	}
	if b.memory != nil {
		t.State.memory = *b.memory
	}
	// A status that quotes a refusal brings the next reconcile at once. If each refusal has another message, as from a
	// webhook that adds a request ID, that would never end. So this reconcile keeps the earlier message.
	if t.State.reported && len(b.failures) > 0 && p.Now.Before(t.State.retry.due) {
		b.failures = t.State.failures
	}
	t.State.reported = false
	// Plan again, for only the status and the events, so that they report this reconcile's failures.
	if len(t.State.failures) > 0 || len(b.failures) > 0 {
		t.State.failures, p.Failures = b.failures, b.failures
		replanned, planErr := r.plan(p, obj)
		if planErr != nil {
			return planErr
		}
		plan.Status, plan.Events = replanned.Status, replanned.Events
		if len(p.questions.open)+len(p.implied) > 0 {
			// The second plan lacks an answer or an adoption, and is dropped as a first plan would be.
			plan.Status, plan.Events = nil, t.State.events
			if err == nil { // or else the retry brings the next reconcile
				r.queue.Add(t.Key, false, 0)
			}
		}
	}
	t.State.children.record(p, b.succeeded) // only now, since the cache need not show them to the second plan
	plan.Events = slices.Concat(plan.Events, t.State.children.warnings(p))
	recorded := sets.New(t.State.events...)
	for _, event := range plan.Events {
		if !recorded.Has(event) {
			r.handle.Record(p.Subject, event)
		}
	}
	t.State.events = plan.Events
	if b.wroteOutside { // no watch reports that
		r.queue.Add(t.Key, false, 0)
	}
	if b.wroteSubject {
		// The version that the status would be written to is gone, so the status is left to the next reconcile.
		r.queue.Add(t.Key, false, b.subjectRevision) // For may filter this change out
		return err
	}
	if !certain { // others would rely on a status that may be off by a child
		return err
	}
	if next, changed := withStatus(obj, plan.Status, p.Now); changed {
		write := Write{Verb: object.Update, Target: p.Subject, Subresource: "status"}
		write.Read, write.Body = obj, next
		sent := time.Now()
		err = moreSerious(err, b.run(ctx, []Write{write}))
		p.statusTook, t.State.reported = time.Since(sent), len(t.State.failures) > 0
	}
	return err
}

// nextRun says when the next reconcile is due, after one whose plan took the given time.
func (r *reconciler) nextRun(ctx context.Context, t *task, p *Reconcile, cost time.Duration, err error) queue.Outcome {
	next := queue.Outcome{WakeAt: p.wakeAt}
	if cost > negligibleCost {
		next.NotBefore = p.Now.Add(cost + min(restFactor*cost, longestRest))
	}
	if p.statusTook > slowStatus {
		if rested := time.Now().Add(min(p.statusTook, longestStatusRest)); rested.After(next.NotBefore) {
			next.NotBefore = rested
		}
	}
	if err == nil {
		t.State.retry = retryState{}
		t.State.admission.stop()
		if t.State.isEmpty() {
			t.State.remembered = nil
		}
		return next
	}
	r.handle.metrics.Retried(r.Name)
	retryAt := t.State.retry.fail(time.Now())
	if next.WakeAt.IsZero() || retryAt.Before(next.WakeAt) {
		next.WakeAt = retryAt
	}
	r.handle.logFailure(ctx, p.Subject, err, slog.Duration("retryIn", time.Until(retryAt).Round(time.Millisecond)))
	return next
}

func (r *reconciler) began(t *task) {
	if observer := r.handle.observer; observer != nil {
		observer.Began(r.observerKey(t))
	}
}

func (r *reconciler) ended(t *task, err error) {
	if observer := r.handle.observer; observer != nil {
		observer.Ended(r.observerKey(t), err)
	}
}

func (r *reconciler) observerKey(t *task) string {
	return r.Name + " " + path.Join(t.Key.key.Namespace, t.Key.key.Name)
}
