package registry

import (
	"time"

	"github.com/setpoint/setpoint/internal/base/backoff"
)

const (
	// A repair that is undone within lastingRepair counts as lost, and freeLosses in a row are repaired at once.
	lastingRepair = 5 * time.Second
	freeLosses    = 8
)

// A RepairBackOff slows the server down while somebody keeps undoing its repair of a built-in object, as the
// controllers do for their children. The zero value is ready, for the use of one goroutine.
type RepairBackOff struct {
	repaired, due time.Time
	losses        int
}

// Wait is called while a repair is needed. It returns how much longer that must wait, or 0 if it is to be made now.
func (b *RepairBackOff) Wait() time.Duration {
	now := time.Now()
	if b.due.IsZero() {
		b.due = now
		b.losses++
		if now.Sub(b.repaired) >= lastingRepair {
			b.losses = 0
		}
		if b.losses > freeLosses {
			b.due = now.Add(backoff.Delay(time.Second, 5*time.Minute, b.losses-freeLosses-1))
		}
	}
	if wait := b.due.Sub(now); wait > 0 {
		return wait
	}
	b.repaired, b.due = now, time.Time{}
	return 0
}
