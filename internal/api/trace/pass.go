package trace

import (
	"context"
	"encoding/base64"
	"encoding/json"

	"github.com/setpoint/setpoint/internal/base/sanitize"
)

// A Pass is what a controller says of the occasion of its writes.
type Pass struct {
	// ID is the same for all its writes.
	ID         uint64  `json:"id"`
	Controller string  `json:"controller"`
	Subject    Ref     `json:"subject"`
	Why        string  `json:"why,omitempty"`
	Trigger    Trigger `json:"trigger"`
	// Causes are the revisions of the changes that woke it, or of what it acted on.
	Causes []uint64 `json:"causes,omitempty"`
}

// A Trigger is what has made a pass run.
type Trigger string

// The triggers.
const (
	Changed Trigger = "change"
	// Timer is a time that the last pass asked for, or a retry.
	Timer Trigger = "timer"
	// Resync is the start of the controller, or its periodic look at everything.
	Resync Trigger = "resync"
	// Read is for a loop such as the scheduler, which knows only the version that it acted on.
	Read Trigger = "read"
)

// PassHeader carries a Pass from a controller in another process. Other servers ignore it.
const PassHeader = "Setpoint-Pass"

// These bound what a request can put into the record.
const (
	longestWhy    = 300
	longestHeader = 4096
)

// Header encodes the pass.
func (p *Pass) Header() string {
	short := *p
	short.Why = sanitize.Cut(p.Why, longestWhy)
	text, _ := json.Marshal(short) // it has only strings and numbers
	return base64.RawURLEncoding.EncodeToString(text)
}

// PassFrom returns nil for a header that is missing or malformed.
func PassFrom(header string) *Pass {
	if header == "" || len(header) > longestHeader {
		return nil
	}
	p := &Pass{}
	if text, err := base64.RawURLEncoding.DecodeString(header); err != nil || json.Unmarshal(text, p) != nil {
		return nil
	}
	return p
}

type (
	passKey    struct{}
	managerKey struct{}
)

// WithPass marks the writes that are made with the context. Nobody may change the pass afterwards.
func WithPass(ctx context.Context, p *Pass) context.Context {
	return context.WithValue(ctx, passKey{}, p)
}

// PassOf returns nil if the context has none.
func PassOf(ctx context.Context) *Pass {
	p, _ := ctx.Value(passKey{}).(*Pass)
	return p
}

// WithManager names the field manager of the writes that are made with the context.
func WithManager(ctx context.Context, manager *string) context.Context {
	return context.WithValue(ctx, managerKey{}, manager)
}

func managerOf(ctx context.Context) string {
	if manager, named := ctx.Value(managerKey{}).(*string); named {
		return *manager
	}
	return ""
}
