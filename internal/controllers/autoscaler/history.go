package autoscaler

import (
	"slices"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// longestWindow is the most that the API allows for a window or a policy's period.
const longestWindow = time.Hour

// A history holds the past recommendations and rescales, which the stabilization windows and the policies need. It is
// immutable: its methods return a changed copy.
type history struct {
	target          types.UID
	recommendations []timestampedRecommendation
	changes         []change
	// unconfirmed is a change that was planned, and may not have been made.
	unconfirmed *change
	// lastScaleBeforeRestart is status.lastScaleTime as it was when the controller started. By how much that rescale
	// changed the target is unknown.
	lastScaleBeforeRestart time.Time
}

type timestampedRecommendation struct {
	at       time.Time
	replicas int32
}

type change struct {
	at       time.Time
	from, to int32
}

// resume returns the history for a new decision. An empty history starts as if the current replica count had just been
// recommended, so that both stabilization windows run in full after a restart.
func (h history) resume(scale *autoscalingv1.Scale, lastScaled *metav1.Time, now time.Time) history {
	if len(h.recommendations) > 0 && h.target == scale.UID {
		h, _ = h.confirm(scale)
		return h
	}
	fresh := history{target: scale.UID}.withRecommendation(scale.Spec.Replicas, now)
	if len(h.recommendations) == 0 && lastScaled != nil {
		fresh.lastScaleBeforeRestart = lastScaled.Time
	}
	return fresh
}

// confirm records the unconfirmed change, unless the target still has the replica count that it had before.
func (h history) confirm(scale *autoscalingv1.Scale) (next history, made bool) {
	planned := h.unconfirmed
	h.unconfirmed = nil
	if planned == nil || planned.from == scale.Spec.Replicas {
		return h, false
	}
	h.changes = append(slices.DeleteFunc(slices.Clone(h.changes), func(c change) bool {
		return planned.at.Sub(c.at) > longestWindow
	}), *planned)
	return h, true
}

// withRecommendation adds a recommendation. It keeps only the latest time of each replica count, since any window that
// contains an earlier one contains the latest too.
func (h history) withRecommendation(replicas int32, now time.Time) history {
	h.recommendations = append(slices.DeleteFunc(slices.Clone(h.recommendations), func(p timestampedRecommendation) bool {
		return p.replicas == replicas || now.Sub(p.at) > longestWindow
	}), timestampedRecommendation{now, replicas})
	return h
}

// recommendedAfter returns the replica counts that were recommended after a time.
func (h history) recommendedAfter(start time.Time) (replicas []int32) {
	for _, p := range h.recommendations {
		if p.at.After(start) {
			replicas = append(replicas, p.replicas)
		}
	}
	return replicas
}

// sizeAt returns the replica count at a past time, by undoing the autoscaler's own changes since then. The count is not
// known if a rescale from before a restart is among them.
func (h history) sizeAt(start time.Time, current int32) (replicas int64, known bool) {
	replicas = int64(current)
	for _, c := range h.changes {
		if c.at.After(start) {
			replicas -= int64(c.to - c.from)
		}
	}
	return max(replicas, 0), !h.lastScaleBeforeRestart.After(start)
}
