package bubble

import (
	"context"
	"reflect"
	"runtime"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// SkipErrorBackoff keeps utilruntime.HandleError from sleeping for decades in a bubble. One of the library's
// handlers limits the rate of errors by the time of the last one, which may be the real time or another bubble's.
// That handler still runs outside bubbles, and all the others run everywhere.
//
// The library reads its handlers without a lock, so the sooner this is called, the better.
func SkipErrorBackoff() { skipErrorBackoff() }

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
