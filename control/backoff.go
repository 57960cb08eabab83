package control

import "time"

const (
	firstRetry   = 5 * time.Millisecond
	slowestRetry = 1000 * time.Second
)

// A backoff says when a failed pass is repeated. The zero value follows a success.
type backoff struct {
	retries int
	due     time.Time
}

// fail returns the time of the next try. Only a retry that fails lengthens the wait: a burst of changes
// brings many passes in an instant, and their failures must not add up to minutes.
func (b *backoff) fail(now time.Time) time.Time {
	if !now.Before(b.due) {
		b.due = now.Add(min(firstRetry<<min(b.retries, 20), slowestRetry))
		b.retries++
	}
	return b.due
}
