package engine

import (
	"context"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/object"
	"github.com/setpoint/setpoint/internal/engine/queue"
)

// A Handle is one controller's access to the cache and to the server, for one term. It is safe for concurrent use.
type Handle struct {
	// Log carries the controller's name.
	Log *slog.Logger

	*replica  // nil in an evaluation
	name      string
	uses      object.AccessList
	term      *leaderelection.Term // nil without an election
	client    *apiclient.Client
	events    *events.Recorder
	knownGone *lru.Cache // the checks that an object is gone, which have held
}

// Observe is control.Kind.Observe. It panics if the controller has not declared that it reads the resource.
func (h *Handle) Observe(
	resource object.Resource, matters func(old, cur object.Object) bool, changed func(old, cur object.Object),
) (stop func()) {
	if err := h.uses.Check(object.Watch, resource, ""); err != nil {
		panic(err)
	}
	// With a table for each namespace, calls could otherwise overlap. This lock is taken after a table's.
	var oneAtATime sync.Mutex
	var stops []func()
	for _, t := range h.cache.Tables(resource) {
		notify := func(old, cur object.Object, _ uint64) {
			if t.Matters(cache.Filter{Matters: matters}, old, cur) {
				oneAtATime.Lock()
				defer oneAtATime.Unlock()
				changed(old, cur)
			}
		}
		stops = append(stops, t.Observe(func(obj object.Object) { notify(nil, obj, 0) }, notify))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// Do is control.Handle.Do.
func (h *Handle) Do(ctx context.Context, w Write) error {
	for _, check := range w.Checks {
		if err := h.confirm(ctx, check); err != nil {
			return err
		}
	}
	h.events.Throttle(ctx)
	var why string
	if len(w.OnSuccess) > 0 {
		why = w.OnSuccess[0].Message
	}
	reason, began := queue.Reason{Trigger: trace.Read}, time.Now()
	if w.Read != nil {
		reason.Causes = []uint64{object.RevisionOf(w.Read)}
	}
	_, err := h.send(h.withTrace(ctx, reason, w.Target, why), &w)
	h.metrics.Reconciled(h.name, began, err)
	h.recordOutcome(w.Target, &w, err)
	if err != nil {
		h.logFailure(ctx, w.Target, err)
		return err
	}
	h.logWrites(ctx, w.Target, why, []*Write{&w}, nil)
	return nil
}

// Record queues an event about an object, unless the event itself names another. It never blocks.
func (h *Handle) Record(about object.Ref, event events.Event) {
	if event.About != (object.Ref{}) {
		about = event.About
	}
	if h.opts.DryRun == nil {
		h.events.Record(about, event)
	}
}

// withTrace returns a context whose writes tell the server's trace which reconcile they belong to.
func (h *Handle) withTrace(ctx context.Context, reason queue.Reason, subject object.Ref, why string) context.Context {
	if len(reason.Causes) == 1 && reason.Causes[0] == 0 {
		reason.Causes = nil
	}
	return trace.WithPass(ctx, &trace.Pass{
		ID:         mathrand.Uint64() >> 11, // so that it fits a JSON number
		Controller: h.name, Why: why, Trigger: reason.Trigger, Causes: reason.Causes,
		Subject: trace.Ref{
			Group: subject.Resource.Group, Kind: subject.Resource.Kind, Namespace: subject.Namespace, Name: subject.Name,
		},
	})
}

func (h *Handle) logFailure(ctx context.Context, subject object.Ref, err error, details ...slog.Attr) {
	level := slog.LevelWarn
	if apiclient.IsRoutine(err) || ctx.Err() != nil {
		level = slog.LevelDebug
	}
	h.log(ctx, level, "A step failed", subject, append(details, slog.String("err", err.Error()))...)
}

func (h *Handle) log(ctx context.Context, level slog.Level, message string, subject object.Ref, details ...slog.Attr) {
	if h.Log.Enabled(ctx, level) {
		h.Log.LogAttrs(ctx, level, message, append([]slog.Attr{
			slog.String("kind", subject.Resource.Kind),
			slog.String("namespace", subject.Namespace), slog.String("name", subject.Name),
		}, details...)...)
	}
}
