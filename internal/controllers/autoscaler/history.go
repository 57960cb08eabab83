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

// A history is what windows and policies look back on. Its methods leave it unchanged.
type history struct {
	target    types.UID
	proposals []pastProposal
	changes   []change
	// unconfirmed is a change that was planned, and may not have been made.
	unconfirmed *change
	// forgotten is the time of the last change before a restart. Its size is unknown.
	forgotten time.Time
}

type pastProposal struct {
	at       time.Time
	replicas int32
}

type change struct {
	at       time.Time
	from, to int32
}

// resume returns the history for a new round. A new one starts as if the present size had just been
// proposed, so that after a restart both windows run in full.
func (h history) resume(scale *autoscalingv1.Scale, lastScaled *metav1.Time, now time.Time) history {
	if len(h.proposals) > 0 && h.target == scale.UID {
		h, _ = h.confirm(scale)
		return h
	}
	fresh := history{target: scale.UID}.withProposal(scale.Spec.Replicas, now)
	if len(h.proposals) == 0 && lastScaled != nil {
		fresh.forgotten = lastScaled.Time
	}
	return fresh
}

// confirm counts the unconfirmed change, unless the target still has the size that it had before.
func (h history) confirm(scale *autoscalingv1.Scale) (next history, made bool) {
	planned := h.unconfirmed
	h.unconfirmed = nil
	if planned == nil || planned.from == scale.Spec.Replicas {
		return h, false
	}
	h.changes = append(slices.DeleteFunc(slices.Clone(h.changes), func(c change) bool { return planned.at.Sub(c.at) > longestWindow }), *planned)
	return h, true
}

// withProposal keeps only the latest time of each number: any window that has an earlier one has that too.
func (h history) withProposal(replicas int32, now time.Time) history {
	h.proposals = append(slices.DeleteFunc(slices.Clone(h.proposals), func(p pastProposal) bool {
		return p.replicas == replicas || now.Sub(p.at) > longestWindow
	}), pastProposal{now, replicas})
	return h
}

// proposedAfter returns the numbers that were proposed after a time.
func (h history) proposedAfter(start time.Time) (replicas []int32) {
	for _, p := range h.proposals {
		if p.at.After(start) {
			replicas = append(replicas, p.replicas)
		}
	}
	return replicas
}

// sizeAt undoes the autoscaler's own changes after a time.
func (h history) sizeAt(start time.Time, current int32) (replicas int64, known bool) {
	replicas = int64(current)
	for _, c := range h.changes {
		if c.at.After(start) {
			replicas -= int64(c.to - c.from)
		}
	}
	return max(replicas, 0), !h.forgotten.After(start)
}
