// Package backoff calculates the delays of an exponential back-off. It keeps no state and reads no clock, so a plan
// may use it.
package backoff

import "time"

// Delay returns first, doubled the given number of times, and at most limit. A negative count is taken as zero, and
// a large one does not overflow.
func Delay(first, limit time.Duration, doublings int) time.Duration {
	doublings = max(doublings, 0)
	if first > limit>>doublings {
		return limit
	}
	return first << doublings
}
