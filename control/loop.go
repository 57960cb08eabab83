package control

import (
	"context"
	"errors"
	"log/slog"

	"github.com/setpoint/setpoint/internal/engine"
)

// A Loop is for work that is not one object's decision, such as scheduling. It shares the cache, the election and the
// rights of controllers, and has none of a plan's guarantees: it gets no retries, and may not see its own writes.
type Loop struct {
	Identity
	Uses []Access
	// Run starts once all of Uses is cached, and returns when ctx ends. After a panic it is started again.
	Run func(ctx context.Context, h *Handle)
}

// Describe implements [Runner].
func (l Loop) Describe() (Identity, []Access) { return l.withDefaults(), l.Uses }

func (l Loop) validate() error {
	if l.Run == nil {
		return errors.New("it has no Run")
	}
	return nil
}

func (l Loop) untyped() engine.Controller {
	untyped := describe(l)
	untyped.Loop = func(ctx context.Context, h *engine.Handle) { l.Run(ctx, &Handle{h.Log, h}) }
	return untyped
}

// A Handle is a [Loop]'s access to the cache and to the server. It is safe for concurrent use, until Run returns.
type Handle struct {
	// Log carries the controller's name.
	Log *slog.Logger

	handle *engine.Handle
}

// Observe calls changed for each object that exists and then for each change, one call at a time, until stop is called.
// Old is nil for a new object, and cur for a deleted one. Changed runs while the cache is locked, so it must be quick,
// and must not use the Handle except to Record. Observe panics if Uses does not declare reading the kind.
func (k Kind[T]) Observe(h *Handle, changed func(old, cur T)) (stop func()) {
	return h.handle.Observe(k.Resource, k.matters, func(old, cur Object) {
		was, existed := old.(T)
		is, exists := cur.(T)
		if existed || exists {
			changed(was, is)
		}
	})
}

// Do makes one write and records its events, which are about the write's target unless they say otherwise. It does not
// retry, and does not wait for the cache to show the write.
func (h *Handle) Do(ctx context.Context, w Write) error { return h.handle.Do(ctx, w.untyped()) }

// Record queues an event about an object, unless the event itself names another. It never blocks.
func (h *Handle) Record(about Ref, event Event) { h.handle.Record(about, event) }
