package trace

import (
	"context"
	"encoding/base64"
	"encoding/json"

	"github.com/setpoint/setpoint/internal/base/sanitize"
)

// A Pass describes the reconcile that made a write. The name is that of its JSON field and its header.
type Pass struct {
	// ID is the same for all writes of one reconcile.
	ID         uint64  `json:"id"`
	Controller string  `json:"controller"`
	Subject    Ref     `json:"subject"`
	Why        string  `json:"why,omitempty"`
	Trigger    Trigger `json:"trigger"`
	// Causes are the revisions of the changes that woke it, or of what it acted on.
	Causes []uint64 `json:"causes,omitempty"`
}

// A Trigger is what started a reconcile.
type Trigger string

// The triggers.
const (
	Changed Trigger = "change"
	// Timer is a time that the last reconcile asked for, or a retry.
	Timer Trigger = "timer"
	// Resync is the start of the controller, or its periodic look at everything.
	Resync Trigger = "resync"
	// Read is for a loop such as the scheduler, which knows only the version that it acted on.
	Read Trigger = "read"
)

// PassHeader carries a Pass from a controller in another process. Other servers ignore it.
const PassHeader = "Setpoint-Pass"

// These bound what a request can put into the recorder.
const (
	maxWhyLength    = 300
	maxHeaderLength = 4096
)

// Header returns the value for PassHeader.
func (p *Pass) Header() string {
	short := *p
	short.Why = sanitize.Truncate(p.Why, maxWhyLength)
	text, _ := json.Marshal(short) // it has only strings and numbers
	return base64.RawURLEncoding.EncodeToString(text)
}

// PassFrom decodes the value of PassHeader. It returns nil if that is missing or malformed.
func PassFrom(header string) *Pass {
	if header == "" || len(header) > maxHeaderLength {
		return nil
	}
	p := &Pass{}
	if text, err := base64.RawURLEncoding.DecodeString(header); err != nil || json.Unmarshal(text, p) != nil {
		return nil
	}
	return p
}

type passKey struct{}

// WithPass attributes the writes that are made with the context to a reconcile. The Pass must not be changed
// afterwards.
func WithPass(ctx context.Context, p *Pass) context.Context {
	return context.WithValue(ctx, passKey{}, p)
}

// PassOf returns the Pass of a context, or nil.
func PassOf(ctx context.Context) *Pass {
	p, _ := ctx.Value(passKey{}).(*Pass)
	return p
}
