package apiserver

import (
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/setpoint/setpoint/internal/apiserver/limits"
	"github.com/setpoint/setpoint/internal/base/bubble"
)

// prepareLibraries changes what the libraries let nobody set but for the whole process. It runs when a server starts,
// so that a program which only imports Setpoint is left as it is.
func prepareLibraries() {
	limitPatchCopies()
	if bubble.Current() != "" {
		bubble.SkipErrorBackoff()
	}
}

// Without a limit, a JSON patch that copies a field into itself doubles it with each operation.
var limitPatchCopies = sync.OnceFunc(func() {
	if jsonpatch.AccumulatedCopySizeLimit == 0 { // the program has not chosen one
		jsonpatch.AccumulatedCopySizeLimit = limits.MaxRequestBytes
	}
})
