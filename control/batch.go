package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// widestWave bounds the requests that one pass has in flight.
const widestWave = 64

// A batch carries out the writes of one pass.
type batch struct {
	handle   *Handle
	subject  Ref
	doubts   *doubts
	occasion occasion
	why      string
	// hold keeps the next pass back until the function that it returns is called.
	hold func() (release func())

	checked      map[Check]error
	made         []*Write
	failures     []Failure
	wroteSubject bool
	// subjectRevision is that of the write, if the answer tells.
	subjectRevision uint64
	wroteOutside    bool
	outsideFailed   bool
	marked          context.Context // with the pass, once there is something to send
	memory          *Memory         // of a write that was made
}

// A result is how one write went.
type result struct {
	write  Write
	answer Object                                    // set if the cache is due to show something, even after an error
	shown  func(cached Object, revision uint64) bool // tells when it does; nil if nothing has changed
	err    error
}

// run sends writes in waves of 1, 2, 4 and so on. Once a create fails it drops the other creates of
// that kind, which a quota or a webhook would refuse just the same. Other writes each get their try.
func (b *batch) run(ctx context.Context, writes []Write) error {
	var firstErr error
	refused := map[Resource]bool{}
	for size := 1; len(writes) > 0 && ctx.Err() == nil; size = min(2*size, widestWave) {
		var wave []*result
		for ; len(writes) > 0 && len(wave) < size; writes = writes[1:] {
			w := writes[0]
			if w.creates() && refused[w.Target.Resource] {
				continue
			}
			if err := b.confirm(ctx, w.checks); err != nil {
				firstErr = worse(firstErr, err)
				continue
			}
			wave = append(wave, &result{write: w})
		}
		b.send(ctx, wave)
		for _, r := range wave {
			b.conclude(r)
			firstErr = worse(firstErr, r.err)
			if r.err != nil && r.write.creates() && !apierrors.IsAlreadyExists(r.err) {
				refused[r.write.Target.Resource] = true
			}
		}
	}
	return firstErr
}

// worse prefers an error that someone should hear of.
func worse(first, second error) error {
	if first == nil || second != nil && isRoutine(first) && !isRoutine(second) {
		return second
	}
	return first
}

func (b *batch) confirm(ctx context.Context, checks []Check) error {
	for _, check := range checks {
		err, known := b.checked[check]
		if !known {
			if b.checked == nil {
				b.checked = map[Check]error{}
			}
			err = b.handle.confirm(ctx, check)
			b.checked[check] = err
			if err != nil && !isRoutine(err) {
				b.failures = append(b.failures, Failure{getVerb, check.of, err})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) send(ctx context.Context, wave []*result) {
	if b.marked == nil {
		b.marked = b.handle.during(ctx, b.occasion, b.subject, b.why)
	}
	b.handle.crew.Each(len(wave), func(i int) {
		r := wave[i]
		if r.answer, r.err = b.handle.send(b.marked, &r.write); r.answer != nil {
			r.shown = b.handle.fenceTest(ctx, &r.write, r.answer)
		}
	})
}

// conclude raises the fence for a write, and tells of it.
func (b *batch) conclude(r *result) {
	w := &r.write
	b.doubts.learn(w, r.err)
	if r.err == nil {
		b.made, b.memory = append(b.made, w), cmp.Or(w.memory, b.memory)
	}
	b.wroteOutside = b.wroteOutside || w.isOutside() && r.err == nil
	b.outsideFailed = b.outsideFailed || w.isOutside() && r.err != nil
	if r.shown != nil {
		lift := b.handle.measures.timingFence(b.handle.name, b.hold())
		b.handle.cache.table(w.Target.Resource).raiseFence(w.Target.key(), &fence{r.shown, lift})
		if w.Target == b.subject {
			b.wroteSubject, b.subjectRevision = true, revisionOf(r.answer)
		}
	}
	if r.err != nil && !isRoutine(r.err) {
		b.failures = append(b.failures, Failure{w.Verb, w.Target, r.err})
	}
	b.handle.announce(b.subject, w, r.err)
}

// send makes one write. If a create finds its name taken, the answer is the object that has it:
// that may be an earlier create whose answer was lost, and the next pass must see it either way.
func (h *Handle) send(ctx context.Context, w *Write) (Object, error) {
	if h.dryRun != nil {
		return nil, w.refusal
	}
	if w.isOutside() {
		return nil, h.change(ctx, w)
	}
	if err := cmp.Or(w.refusal, h.uses.check(w.Verb, w.Target.Resource, w.Subresource)); err != nil {
		return nil, err
	}
	answer, err := h.write(ctx, w)
	if err == nil {
		return answer, nil
	}
	if w.creates() && apierrors.IsAlreadyExists(err) {
		if existing, getErr := h.get(ctx, w.Target); getErr == nil {
			return existing, err
		} else if !isMissing(getErr) {
			return nil, fmt.Errorf("the name %s is taken, and looking at its object failed: %w", w.Target.Name, getErr)
		}
	}
	if w.read != nil && isMissing(err) {
		return nil, fmt.Errorf("%w: %w", errCacheBehind, err)
	}
	return nil, err
}

func (h *Handle) write(ctx context.Context, w *Write) (Object, error) {
	if err := h.keepUnknownFields(ctx, w); err != nil {
		return nil, err
	}
	return h.client.write(ctx, w)
}

func (h *Handle) announce(subject Ref, w *Write, err error) {
	events, cause := w.onSuccess, ""
	if err != nil {
		if isRoutine(err) {
			return
		}
		events, cause = w.onFailure, err.Error()
	}
	for _, event := range events {
		event.Message = strings.ReplaceAll(strings.ReplaceAll(event.Message, TargetName, w.Target.Name), Cause, cause)
		h.Record(subject, event)
	}
}

// isRoutine reports whether err only says that the world has moved on, which the next pass will see.
func isRoutine(err error) bool {
	return errors.Is(err, errCacheBehind) || errors.Is(err, context.Canceled) ||
		apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
