package job

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// maxUncountedPods keeps the status small. Further finished Pods keep their finalizer until there is room.
const maxUncountedPods = 500

// podCounts is the part of a Job's status that counts the results of Pods. The Job and a Pod cannot be written in one
// transaction, so a result takes three reconciles. Each acts only on what the one before has stored:
//
//  1. The Pod's UID is added to status.uncountedTerminatedPods.
//  2. The Pod loses its finalizer.
//  3. The UID leaves the list, and the counter rises.
//
// An index cannot be counted twice, so a success in an Indexed Job is added to completedIndexes instead.
type podCounts struct {
	job  *batchv1.Job
	pods podSets

	succeeded, failed               resultCount
	completedIndexes, failedIndexes indexSet
	// storedIndexes are those that the stored status has as completed or failed.
	storedIndexes indexSet

	// releasable are the tracked Pods that may lose their finalizer, since they have nothing to add to the stored
	// status.
	releasable []*corev1.Pod
	// recorded are the UIDs in either uncounted list.
	recorded sets.Set[types.UID]
	// full says that some result did not fit within maxUncountedPods.
	full bool
}

// A resultCount is status.succeeded or status.failed, with its list in status.uncountedTerminatedPods.
type resultCount struct {
	counted   int32
	uncounted []types.UID
}

func (t resultCount) total() int { return int(t.counted) + len(t.uncounted) }

// countUntracked is step 3: it moves the Pods that have lost their finalizer from the list to the counter.
func (t resultCount) countUntracked(stillTracked sets.Set[types.UID]) resultCount {
	rest := slices.DeleteFunc(slices.Clone(t.uncounted), func(uid types.UID) bool { return !stillTracked.Has(uid) })
	return resultCount{int32(t.total() - len(rest)), rest}
}

func readCounts(job *batchv1.Job, pods podSets) *podCounts {
	uncounted := ptr.Deref(job.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	c := &podCounts{job: job, pods: pods, recorded: sets.New(uncounted.Succeeded...).Insert(uncounted.Failed...)}
	stillTracked := sets.New[types.UID]()
	for _, pod := range pods.tracked {
		if c.recorded.Has(pod.UID) {
			stillTracked.Insert(pod.UID)
			c.releasable = append(c.releasable, pod)
		}
	}
	c.succeeded = resultCount{job.Status.Succeeded, uncounted.Succeeded}.countUntracked(stillTracked)
	c.failed = resultCount{job.Status.Failed, uncounted.Failed}.countUntracked(stillTracked)
	if indexed(job) {
		c.completedIndexes = parseIndexes(job.Status.CompletedIndexes, int(*job.Spec.Completions))
		c.failedIndexes = parseIndexes(ptr.Deref(job.Status.FailedIndexes, ""), int(*job.Spec.Completions))
		c.storedIndexes = c.completedIndexes.union(c.failedIndexes)
	}
	return c
}

// successes returns the number of succeeded Pods or indexes, including those that are not recorded yet.
func (c *podCounts) successes() int {
	if indexed(c.job) {
		return c.completedIndexes.count()
	}
	return c.succeeded.total() + len(filter(c.pods.succeeded, c.isNew))
}

// failures returns the number of failed Pods, including those that are not recorded yet.
func (c *podCounts) failures() int {
	return c.failed.total() + len(filter(c.pods.failed, func(pod *corev1.Pod) bool {
		return c.isNew(pod) && c.countsAsFailure(pod)
	}))
}

func (c *podCounts) isNew(pod *corev1.Pod) bool { return !c.recorded.Has(pod.UID) }

func (c *podCounts) countsAsFailure(pod *corev1.Pod) bool {
	_, valid := indexOf(c.job, pod)
	return (valid || !indexed(c.job)) && matchFailurePolicy(c.job, pod).action != batchv1.PodFailurePolicyActionIgnore
}

// closed reports whether an index needs no more Pods.
func (c *podCounts) closed(index int) bool {
	return c.completedIndexes.has(index) || c.failedIndexes.has(index)
}

// recordIndexes records the indexes that have completed, or failed for good. An index keeps its first result.
func (c *podCounts) recordIndexes() {
	stillOpen := func(pods []*corev1.Pod) (indexes []int) {
		for _, pod := range pods {
			if index, valid := indexOf(c.job, pod); valid && c.isNew(pod) && !c.closed(index) {
				indexes = append(indexes, index)
			}
		}
		return indexes
	}
	c.completedIndexes = c.completedIndexes.with(stillOpen(c.pods.succeeded))
	c.failedIndexes = c.failedIndexes.with(stillOpen(filter(c.pods.failed, func(pod *corev1.Pod) bool {
		return failsIndex(c.job, pod)
	})))
}

// recordResults is step 1, for all finished Pods but the held ones.
func (c *podCounts) recordResults(held sets.Set[types.UID]) {
	for _, pod := range filter(c.pods.succeeded, c.isNew) {
		switch index, valid := indexOf(c.job, pod); {
		case !indexed(c.job):
			c.record(&c.succeeded, pod)
		case !valid || c.storedIndexes.has(index):
			c.releasable = append(c.releasable, pod)
		}
	}
	c.recordFailures(filter(c.pods.failed, func(pod *corev1.Pod) bool { return !held.Has(pod.UID) }))
}

// recordFailures records Pods as failed. They may still be running, if it is their Job that has failed.
func (c *podCounts) recordFailures(pods []*corev1.Pod) {
	for _, pod := range filter(pods, c.isNew) {
		if c.countsAsFailure(pod) {
			c.record(&c.failed, pod)
		} else {
			c.releasable = append(c.releasable, pod)
		}
	}
}

func (c *podCounts) record(in *resultCount, pod *corev1.Pod) {
	if len(c.succeeded.uncounted)+len(c.failed.uncounted) >= maxUncountedPods {
		c.full = true
		return
	}
	in.uncounted = append(in.uncounted, pod.UID)
	c.recorded.Insert(pod.UID)
}

func (c *podCounts) writeTo(status *batchv1.JobStatus) {
	spec := &c.job.Spec
	status.Succeeded, status.Failed = c.succeeded.counted, c.failed.counted
	status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{
		Succeeded: c.succeeded.uncounted, Failed: c.failed.uncounted,
	}
	if !indexed(c.job) {
		return
	}
	status.CompletedIndexes, status.Succeeded = c.completedIndexes.String(), int32(c.completedIndexes.count())
	if *spec.Completions != *spec.Parallelism { // the server lets the count fall only while they are equal
		status.Succeeded = max(status.Succeeded, c.job.Status.Succeeded)
	}
	if spec.BackoffLimitPerIndex != nil {
		status.FailedIndexes = new(c.failedIndexes.String())
	}
}
