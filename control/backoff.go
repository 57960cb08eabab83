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

// newborn is the age up to which a child may never have belonged to the owner that made it.
const newborn = time.Minute

// A releaseBrake slows an owner whose children stop matching it as they are made, as when a webhook
// changes their labels. Each would be released and replaced at once, without end.
type releaseBrake struct {
	releases int
	latest   time.Time
}

// after returns the earliest time for the pass that follows the release of a newborn child.
func (b *releaseBrake) after(now time.Time) time.Time {
	if now.Sub(b.latest) > 2*newborn {
		b.releases = 0
	}
	rest := min(firstRetry<<min(b.releases, 20), newborn)
	b.releases, b.latest = b.releases+1, now
	return now.Add(rest)
}
