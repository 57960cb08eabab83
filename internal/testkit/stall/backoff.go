package stall

import (
	"context"
	"reflect"
	"runtime"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// SkipErrorBackoffInBubbles keeps utilruntime.HandleError from sleeping for decades in a synctest bubble. One of its
// handlers limits the rate of errors by the time of the last one, which may come from the real clock or from another
// bubble's. That handler still runs outside bubbles, and all the others run everywhere.
//
// The library reads its list of handlers without a lock, so call this before other goroutines may report an error.
func SkipErrorBackoffInBubbles() { skipErrorBackoff() }

var skipErrorBackoff = sync.OnceFunc(func() {
	for i, handler := range utilruntime.ErrorHandlers {
		if !strings.Contains(runtime.FuncForPC(reflect.ValueOf(handler).Pointer()).Name(), ".backoffError.") {
			continue
		}
		utilruntime.ErrorHandlers[i] = func(ctx context.Context, err error, message string, keysAndValues ...any) {
			if Current() == "" {
				handler(ctx, err, message, keysAndValues...)
			}
		}
	}
})
