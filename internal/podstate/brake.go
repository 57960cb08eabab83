package podstate

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	firstPause   = time.Second
	longestPause = 5 * time.Minute
	// forgivenAfter is how long a replacement must last to end a streak.
	forgivenAfter = 2 * longestPause
)

// A Brake slows the replacement of Pods that keep finishing in one place, such as a node or an ordinal.
// The first is replaced at once, and later ones after a pause that doubles. Each Pod is deleted to make
// room for the next, so only a controller's memory can count them. The zero Brake has seen none.
type Brake struct {
	generation int64
	streaks    map[string]streak
}

type streak struct {
	last      types.UID
	pause     time.Duration
	replaceAt time.Time
}

// After returns the Brake that has also seen these finished Pods, given by their place. A new generation
// of the owner starts afresh, since it may be the cure.
func (b Brake) After(finished map[string]*corev1.Pod, generation int64, now time.Time) Brake {
	next := Brake{generation, map[string]streak{}}
	for place, s := range b.streaks {
		if generation == b.generation && now.Before(s.replaceAt.Add(forgivenAfter)) {
			next.streaks[place] = s
		}
	}
	for place, pod := range finished {
		switch s, ongoing := next.streaks[place]; {
		case !ongoing:
			next.streaks[place] = streak{last: pod.UID, replaceAt: now}
		case s.last != pod.UID:
			pause := min(max(2*s.pause, firstPause), longestPause)
			next.streaks[place] = streak{pod.UID, pause, now.Add(pause)}
		}
	}
	return next
}

// ReplaceAt is when the finished Pod in a place may be deleted.
func (b Brake) ReplaceAt(place string) time.Time { return b.streaks[place].replaceAt }
