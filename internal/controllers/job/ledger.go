package job

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// mostUncounted keeps the status small. Further results wait in their Pods.
const mostUncounted = 500

// A ledger is the part of a Job's status that counts results. A result takes three passes, each of which
// acts only on what the one before has stored:
//
//  1. The Pod's UID is entered in uncountedTerminatedPods.
//  2. The Pod loses its finalizer.
//  3. The UID leaves the list, and the counter rises.
//
// An index cannot be counted twice, so a success in an Indexed Job is entered in completedIndexes instead.
type ledger struct {
	job  *batchv1.Job
	pods podSets

	succeeded, failed               tally
	completedIndexes, failedIndexes indexSet
	// storedIndexes are those that the stored status has as completed or failed.
	storedIndexes indexSet

	// settled are the tracked Pods that have nothing to add to the stored status.
	settled []*corev1.Pod
	// entered are the UIDs in either tally.
	entered sets.Set[types.UID]
	// full says that some result found no room.
	full bool
}

type tally struct {
	counted   int32
	uncounted []types.UID
}

func (t tally) total() int { return int(t.counted) + len(t.uncounted) }

// countUntracked is the third step.
func (t tally) countUntracked(stillTracked sets.Set[types.UID]) tally {
	rest := slices.DeleteFunc(slices.Clone(t.uncounted), func(uid types.UID) bool { return !stillTracked.Has(uid) })
	return tally{int32(t.total() - len(rest)), rest}
}

func openLedger(job *batchv1.Job, pods podSets) *ledger {
	uncounted := ptr.Deref(job.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	l := &ledger{job: job, pods: pods, entered: sets.New(uncounted.Succeeded...).Insert(uncounted.Failed...)}
	stillTracked := sets.New[types.UID]()
	for _, pod := range pods.tracked {
		if l.entered.Has(pod.UID) {
			stillTracked.Insert(pod.UID)
			l.settled = append(l.settled, pod)
		}
	}
	l.succeeded = tally{job.Status.Succeeded, uncounted.Succeeded}.countUntracked(stillTracked)
	l.failed = tally{job.Status.Failed, uncounted.Failed}.countUntracked(stillTracked)
	if indexed(job) {
		l.completedIndexes = parseIndexes(job.Status.CompletedIndexes, int(*job.Spec.Completions))
		l.failedIndexes = parseIndexes(ptr.Deref(job.Status.FailedIndexes, ""), int(*job.Spec.Completions))
		l.storedIndexes = l.completedIndexes.union(l.failedIndexes)
	}
	return l
}

// successes includes those that are not entered yet, as failures does.
func (l *ledger) successes() int {
	if indexed(l.job) {
		return l.completedIndexes.count()
	}
	return l.succeeded.total() + len(filter(l.pods.succeeded, l.isNew))
}

func (l *ledger) failures() int {
	return l.failed.total() + len(filter(l.pods.failed, func(pod *corev1.Pod) bool { return l.isNew(pod) && l.countsAsFailure(pod) }))
}

func (l *ledger) isNew(pod *corev1.Pod) bool { return !l.entered.Has(pod.UID) }

func (l *ledger) countsAsFailure(pod *corev1.Pod) bool {
	_, valid := indexOf(l.job, pod)
	return (valid || !indexed(l.job)) && ruleFor(l.job, pod).action != batchv1.PodFailurePolicyActionIgnore
}

// closed reports whether an index needs no more Pods.
func (l *ledger) closed(index int) bool {
	return l.completedIndexes.has(index) || l.failedIndexes.has(index)
}

// enterIndexes closes the indexes that Pods have completed, or failed for good. The first result stands.
func (l *ledger) enterIndexes() {
	stillOpen := func(pods []*corev1.Pod) (indexes []int) {
		for _, pod := range pods {
			if index, valid := indexOf(l.job, pod); valid && l.isNew(pod) && !l.closed(index) {
				indexes = append(indexes, index)
			}
		}
		return indexes
	}
	l.completedIndexes = l.completedIndexes.with(stillOpen(l.pods.succeeded))
	l.failedIndexes = l.failedIndexes.with(stillOpen(filter(l.pods.failed, func(pod *corev1.Pod) bool { return failsIndex(l.job, pod) })))
}

// enterResults is the first step, for all Pods but the held ones.
func (l *ledger) enterResults(held sets.Set[types.UID]) {
	for _, pod := range filter(l.pods.succeeded, l.isNew) {
		switch index, valid := indexOf(l.job, pod); {
		case !indexed(l.job):
			l.enter(&l.succeeded, pod)
		case !valid || l.storedIndexes.has(index):
			l.settled = append(l.settled, pod)
		}
	}
	l.enterFailures(filter(l.pods.failed, func(pod *corev1.Pod) bool { return !held.Has(pod.UID) }))
}

// enterFailures also takes running Pods, which fail with their Job.
func (l *ledger) enterFailures(pods []*corev1.Pod) {
	for _, pod := range filter(pods, l.isNew) {
		if l.countsAsFailure(pod) {
			l.enter(&l.failed, pod)
		} else {
			l.settled = append(l.settled, pod)
		}
	}
}

func (l *ledger) enter(in *tally, pod *corev1.Pod) {
	if len(l.succeeded.uncounted)+len(l.failed.uncounted) >= mostUncounted {
		l.full = true
		return
	}
	in.uncounted = append(in.uncounted, pod.UID)
	l.entered.Insert(pod.UID)
}

func (l *ledger) writeTo(status *batchv1.JobStatus) {
	spec := &l.job.Spec
	status.Succeeded, status.Failed = l.succeeded.counted, l.failed.counted
	status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{Succeeded: l.succeeded.uncounted, Failed: l.failed.uncounted}
	if !indexed(l.job) {
		return
	}
	status.CompletedIndexes, status.Succeeded = l.completedIndexes.String(), int32(l.completedIndexes.count())
	if *spec.Completions != *spec.Parallelism { // the server lets the count fall only while they are equal
		status.Succeeded = max(status.Succeeded, l.job.Status.Succeeded)
	}
	if spec.BackoffLimitPerIndex != nil {
		status.FailedIndexes = new(l.failedIndexes.String())
	}
}
