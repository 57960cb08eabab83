package control

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"
)

// No function that a controller hands to this package may end the process by panicking. One object could
// otherwise stop every controller, and again after each restart. What a panic means instead:
//
//	Plan, When, an Outside's calls, a type's own methods   the pass fails, and is retried
//	Only, a label selector                                 the change counts as one that matters
//	an Index                                               the object is in none of its lists
//	the function given to Observe                          it misses that change
//	a Loop's Run                                           it starts again

// recoverInto turns a panic into an error. It must be deferred itself.
func recoverInto(err *error, what string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s panicked: %v\n%s", what, cause, debug.Stack())
	}
}

// logPanic recovers in a call that the table makes about an object. It must be deferred itself.
func (t *table) logPanic(what string, about Object) {
	if cause := recover(); cause != nil {
		t.log.Error(what+" panicked", "kind", t.resource.Kind, "namespace", about.GetNamespace(), "name", about.GetName(),
			"cause", cause, "stack", string(debug.Stack()))
	}
}

// run starts the loop again after a panic, once the writes that it had in flight can have landed.
func (l Loop) run(ctx context.Context, h *Handle) {
	for err := l.runOnce(ctx, h); err != nil; err = l.runOnce(ctx, h) {
		h.Log.Error("The controller failed, and will start again", "err", err)
		select {
		case <-time.After(h.term.Margin()):
		case <-ctx.Done():
			return
		}
	}
}

func (l Loop) runOnce(ctx context.Context, h *Handle) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer recoverInto(&err, "Run")
	l.Run(ctx, h)
	return nil
}
