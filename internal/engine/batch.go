package engine

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
	"github.com/setpoint/setpoint/internal/engine/queue"
)

// maxWave bounds the requests that one reconcile has in flight.
const maxWave = 64

// A batch sends the writes of one reconcile. It belongs to the goroutine that has the task. The goroutines of a wave
// each fill in only their own writeResult, and are waited for.
type batch struct {
	handle        *Handle
	subject       object.Ref
	unknownWrites *unknownWrites
	reason        queue.Reason
	why           string
	// hold keeps the next reconcile back until the function that it returns is called.
	hold func() (release func())

	checked      map[Check]error
	succeeded    []*Write
	failures     []Failure
	wroteSubject bool
	// subjectRevision is that of the write, if the answer has one.
	subjectRevision uint64
	wroteOutside    bool
	outsideFailed   bool
	traced          context.Context // carries the trace of the reconcile, once there is something to send
	memory          *Memory         // of a write that was made
}

// A writeResult is how one write went.
type writeResult struct {
	write  Write
	answer object.Object // set if the cache is due to show something, even after an error
	shown  shownFunc     // reports when it does; nil if nothing has changed
	err    error
}

// run sends writes in waves of 1, 2, 4 and so on. Once a create fails it drops the other creates of
// that kind, which a quota or a webhook would refuse just the same. Other writes each get their try.
func (b *batch) run(ctx context.Context, writes []Write) error {
	var firstErr error
	refused := map[object.Resource]bool{}
	for size := 1; len(writes) > 0 && ctx.Err() == nil; size = min(2*size, maxWave) {
		var wave []*writeResult
		for ; len(writes) > 0 && len(wave) < size; writes = writes[1:] {
			w := writes[0]
			if w.creates() && refused[w.Target.Resource] {
				continue
			}
			if err := b.confirm(ctx, w.Checks); err != nil {
				firstErr = moreSerious(firstErr, err)
				continue
			}
			wave = append(wave, &writeResult{write: w})
		}
		b.send(ctx, wave)
		for _, r := range wave {
			b.finish(r)
			firstErr = moreSerious(firstErr, r.err)
			if r.err != nil && r.write.creates() && !apierrors.IsAlreadyExists(r.err) {
				refused[r.write.Target.Resource] = true
			}
		}
	}
	return firstErr
}

// moreSerious returns the first error, unless that is nil, or is routine while the second is not.
func moreSerious(first, second error) error {
	if first == nil || second != nil && apiclient.IsRoutine(first) && !apiclient.IsRoutine(second) {
		return second
	}
	return first
}

// confirm asks the server about each check once in a batch.
func (b *batch) confirm(ctx context.Context, checks []Check) error {
	for _, check := range checks {
		err, known := b.checked[check]
		if !known {
			if b.checked == nil {
				b.checked = map[Check]error{}
			}
			err = b.handle.confirm(ctx, check)
			b.checked[check] = err
			if err != nil && !apiclient.IsRoutine(err) {
				b.failures = append(b.failures, Failure{object.Get, check.Of, err})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) send(ctx context.Context, wave []*writeResult) {
	if b.traced == nil {
		b.traced = b.handle.withTrace(ctx, b.reason, b.subject, b.why)
	}
	b.handle.pool.Each(len(wave), func(i int) {
		r := wave[i]
		r.answer, r.err = b.handle.send(b.traced, &r.write)
		if r.answer != nil {
			r.shown = b.handle.fenceCondition(ctx, &r.write, r.answer)
		}
	})
}

// finish notes how a write went, raises its fence, and records its events.
func (b *batch) finish(r *writeResult) {
	w := &r.write
	b.unknownWrites.record(w, r.err)
	if r.err == nil {
		b.succeeded, b.memory = append(b.succeeded, w), cmp.Or(w.Memory, b.memory)
	}
	b.wroteOutside = b.wroteOutside || w.isOutside() && r.err == nil
	b.outsideFailed = b.outsideFailed || w.isOutside() && r.err != nil
	if r.shown != nil {
		lift := b.handle.metrics.TimeFence(b.handle.name, b.hold())
		table := b.handle.cache.Table(w.Target.Resource, w.Target.Namespace)
		table.RaiseFence(object.KeyOfRef(w.Target), r.shown, lift)
		if w.Target == b.subject {
			b.wroteSubject, b.subjectRevision = true, object.RevisionOf(r.answer)
		}
	}
	if r.err != nil && !apiclient.IsRoutine(r.err) {
		b.failures = append(b.failures, Failure{w.Verb, w.Target, r.err})
	}
	b.handle.recordOutcome(b.subject, w, r.err)
}
