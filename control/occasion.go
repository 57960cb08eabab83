package control

import (
	"context"
	"math/rand/v2"

	"github.com/setpoint/setpoint/internal/api/trace"
)

// mostCauses bounds what a task remembers of the changes that wake it: the first ones, and the latest.
const mostCauses = 8

// An occasion is why a pass runs.
type occasion struct {
	trigger trace.Trigger
	causes  []uint64
}

// withCause takes 0 for a change whose revision is not known, as after a fresh list.
func withCause(causes []uint64, revision uint64) []uint64 {
	switch last := len(causes) - 1; {
	case last >= 0 && (revision == 0 || causes[last] == revision):
	case last == mostCauses-1 || last >= 0 && causes[last] == 0:
		causes[last] = revision
	default:
		causes = append(causes, revision)
	}
	return causes
}

// during returns a context whose writes tell the server's trace what pass they are of.
func (h *Handle) during(ctx context.Context, o occasion, subject Ref, why string) context.Context {
	if len(o.causes) == 1 && o.causes[0] == 0 {
		o.causes = nil
	}
	return trace.WithPass(ctx, &trace.Pass{
		ID: rand.Uint64() >> 11, Controller: h.name, Why: why, Trigger: o.trigger, Causes: o.causes, // the ID fits a number of JSON
		Subject: trace.Ref{Group: subject.Resource.Group, Kind: subject.Resource.Kind, Namespace: subject.Namespace, Name: subject.Name},
	})
}
