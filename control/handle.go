package control

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/base/workerpool"
	"github.com/setpoint/setpoint/internal/engine/host"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/passes"
)

// A Handle is one controller's access to the shared cache and to the server.
type Handle struct {
	// Log carries the controller's name.
	Log *slog.Logger

	name      string
	uses      accessList
	settings  host.Settings
	term      *leaderelection.Term // nil without an election
	dryRun    func(host.Step)      // optional
	cache     *cache
	crew      *workerpool.Crew
	client    *client
	events    *recorder
	knownGone *lru.Cache
	limiters  map[Resource]*rate.Limiter
	measures  *measures
	observer  passes.Observer // optional
}

// Observe calls changed for each object that exists and then for each change, until stop is called.
// Old is nil for a new object, and cur for a deleted one. Changed runs while the cache is locked:
// it must be quick, and must not use the Handle except to Record.
func (k Kind[T]) Observe(h *Handle, changed func(old, cur T)) (stop func()) {
	if err := h.uses.check(watchVerb, k.Resource, ""); err != nil {
		panic(err)
	}
	t, wanted := h.cache.table(k.Resource), interest{matters: k.matters}
	tell := func(old, cur Object) {
		was, existed := old.(T)
		is, exists := cur.(T)
		if (existed || exists) && t.touches(wanted, old, cur) {
			changed(was, is)
		}
	}
	return t.observe(func(obj Object) { tell(nil, obj) }, tell)
}

// Do makes one write for a Loop and records its events, which are about the write's target unless they
// say otherwise. It does not wait for the cache to show the write.
func (h *Handle) Do(ctx context.Context, w Write) error {
	for _, check := range w.checks {
		if err := h.confirm(ctx, check); err != nil {
			return err
		}
	}
	h.events.awaitRoom(ctx)
	var why string
	if len(w.onSuccess) > 0 {
		why = w.onSuccess[0].Message
	}
	acting, began := occasion{trigger: trace.Read}, time.Now()
	if w.read != nil {
		acting.causes = []uint64{revisionOf(w.read)}
	}
	_, err := h.send(h.during(ctx, acting, w.Target, why), &w)
	h.measures.reconciled(h.name, began, err)
	h.announce(w.Target, &w, err)
	if err != nil {
		h.logFailure(ctx, w.Target, err)
		return err
	}
	h.tellStep(ctx, w.Target, why, []*Write{&w}, nil)
	return nil
}

// Record queues an event about an object, unless the event itself names another. It never blocks.
func (h *Handle) Record(about Ref, event Event) {
	if event.About != (Ref{}) {
		about = event.About
	}
	if h.dryRun == nil {
		h.events.record(about, event)
	}
}

func (h *Handle) logFailure(ctx context.Context, subject Ref, err error, details ...slog.Attr) {
	level := slog.LevelWarn
	if isRoutine(err) || ctx.Err() != nil {
		level = slog.LevelDebug
	}
	h.log(ctx, level, "A step failed", subject, append(details, slog.String("err", err.Error()))...)
}

func (h *Handle) log(ctx context.Context, level slog.Level, message string, subject Ref, details ...slog.Attr) {
	if h.Log.Enabled(ctx, level) {
		h.Log.LogAttrs(ctx, level, message, append([]slog.Attr{
			slog.String("kind", subject.Resource.Kind), slog.String("namespace", subject.Namespace), slog.String("name", subject.Name),
		}, details...)...)
	}
}
