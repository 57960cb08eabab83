package job

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// A podManager decides which Pods to create and delete for a Job that has no outcome yet.
type podManager struct {
	job     *batchv1.Job
	pods    podSets
	counts  *podCounts
	record  backOffRecord
	retries retries
	backOff podcontrol.BackOff
}

func (m podManager) plan(v control.View, p *jobPlan) {
	wanted := m.wanted()
	kept, surplus := m.choose(wanted, v.Now())
	// A Pod that the controller itself deletes must not count as failed, so it loses its finalizer first and is deleted
	// by a later reconcile. It gets the finalizer back if it is wanted after all.
	p.Add(untrack(filter(surplus, tracked))...)
	p.Add(remove(filter(surplus, untracked))...)
	p.Add(track(filter(kept, untracked))...)

	occupying := kept
	if awaitsTermination(m.job) {
		occupying = slices.Concat(kept, m.pods.terminating)
	}
	p.WaitFor(refs(occupying)...)
	p.Why = m.progress()
	if len(surplus) > 0 { // create nothing until the surplus Pods are deleted
		return
	}
	starting, delayed := m.podsToCreate(v, wanted-len(occupying), occupying)
	for _, pod := range starting {
		p.Add(create(m.job, pod))
	}
	if err := podcontrol.RefusedCreate(v); err != nil {
		p.Why += "; a new Pod was refused: " + err.Error()
	} else if !delayed.IsZero() {
		p.Why += "; after a failure, the next Pod waits until " + delayed.UTC().Format(time.RFC3339)
	}
}

// failure returns the content of the ReplicaFailure condition, or the zero value for none.
func (m podManager) failure(v control.View) podcontrol.Failure {
	lacking := len(m.pods.active) < m.wanted()
	failure := m.backOff.Failure(v, lacking)
	if !*m.job.Spec.Suspend && m.keepsFailing(v) {
		return cmp.Or(failure, podcontrol.Failure{
			Reason: podcontrol.PodsFailing, Message: "Pods keep failing or being deleted, so they are replaced more slowly",
		})
	}
	return failure
}

// keepsFailing reports whether the Job's Pods fail again and again. It stays true until a replacement has run for
// stableAfter, so that the condition does not flap with each attempt.
func (m podManager) keepsFailing(v control.View) bool {
	if m.job.Spec.BackoffLimitPerIndex == nil {
		return len(m.record.failures) >= failuresForCondition && !v.Reached(m.record.nextTry().Add(stableAfter))
	}
	for _, retry := range m.retries {
		if retry.total() >= failuresForCondition {
			return true
		}
	}
	return len(m.retries) >= podcontrol.MaxUnstartedPods || slices.ContainsFunc(m.pods.active, func(pod *corev1.Pod) bool {
		return attemptsWith(m.job, pod).total() > failuresForCondition && !v.Reached(pod.CreationTimestamp.Add(stableAfter))
	})
}

func untracked(pod *corev1.Pod) bool { return !tracked(pod) }

// wanted is how many Pods should run now.
func (m podManager) wanted() int {
	switch spec, successes := &m.job.Spec, m.counts.successes(); {
	case *spec.Suspend:
		return 0
	case spec.Completions != nil:
		return max(min(int(*spec.Parallelism), int(*spec.Completions)-successes), 0)
	case successes > 0: // the work queue is empty, and the other workers finish what they hold
		return len(m.pods.active)
	default:
		return int(*spec.Parallelism)
	}
}

// choose keeps the best of the active Pods, and of an Indexed Job's only one for each open index.
func (m podManager) choose(wanted int, now time.Time) (kept, surplus []*corev1.Pod) {
	kept, surplus = m.keepFirst(wanted, m.pods.active)
	if len(surplus) == 0 {
		return kept, nil
	}
	ranked := slices.Clone(m.pods.active)
	podstate.SortForDeletion(ranked, nil, now)
	slices.Reverse(ranked)
	// Those that an earlier reconcile chose to stop stay chosen.
	return m.keepFirst(wanted, slices.Concat(filter(ranked, tracked), filter(ranked, untracked)))
}

func (m podManager) keepFirst(wanted int, pods []*corev1.Pod) (kept, surplus []*corev1.Pod) {
	taken := map[int]bool{}
	for _, pod := range pods {
		index, valid := indexOf(m.job, pod)
		if len(kept) < wanted && (!indexed(m.job) || valid && !taken[index] && !m.counts.closed(index)) {
			kept, taken[index] = append(kept, pod), true
		} else {
			surplus = append(surplus, pod)
		}
	}
	return kept, surplus
}

// podsToCreate returns up to missing new Pods, and the earliest time at which a back-off that delays one ends.
func (m podManager) podsToCreate(
	v control.View, missing int, occupying []*corev1.Pod,
) (starting []*corev1.Pod, delayed time.Time) {
	switch {
	case missing <= 0:
		return nil, time.Time{}
	case m.job.Spec.BackoffLimitPerIndex == nil && !v.Reached(m.record.nextTry()):
		return nil, m.record.nextTry()
	case !indexed(m.job):
		waiting := m.backOff.Waiting("") // package control drops this many of the creates
		if due := min(missing-waiting, m.backOff.Allowed); due > 0 {
			starting = slices.Repeat([]*corev1.Pod{newPod(m.job)}, due+waiting)
		}
		return starting, time.Time{}
	}
	for index := range m.openIndexes(occupying) {
		retry := m.retries[index]
		missing--
		switch at := retry.nextTry(); {
		case missing < 0 || len(starting) == m.backOff.Allowed:
			return starting, delayed
		case m.backOff.Waiting(strconv.Itoa(index)) > 0:
		case v.Reached(at):
			starting = append(starting, newIndexedPod(m.job, index, retry.attempts))
		case delayed.IsZero() || at.Before(delayed):
			delayed = at
		}
	}
	return starting, delayed
}

// openIndexes yields the indexes that have neither a result nor a Pod, lowest first.
func (m podManager) openIndexes(occupying []*corev1.Pod) iter.Seq[int] {
	var taken []int
	for _, pod := range occupying {
		if index, valid := indexOf(m.job, pod); valid {
			taken = append(taken, index)
		}
	}
	return m.counts.completedIndexes.union(m.counts.failedIndexes).with(taken).missing(int(*m.job.Spec.Completions))
}

func (m podManager) progress() string {
	spec := &m.job.Spec
	switch {
	case *spec.Suspend:
		return "it is suspended"
	case *spec.Parallelism == 0:
		return "its parallelism is 0"
	case spec.Completions == nil:
		return fmt.Sprintf("%d Pods have succeeded, and %d are active", m.counts.successes(), len(m.pods.active))
	default:
		return fmt.Sprintf("%d of %d Pods have succeeded, and %d are active", m.counts.successes(), *spec.Completions,
			len(m.pods.active))
	}
}
