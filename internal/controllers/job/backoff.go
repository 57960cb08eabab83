package job

import (
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	firstDelay   = 10 * time.Second
	longestDelay = 10 * time.Minute
	// longestStreak is enough failures to reach longestDelay.
	longestStreak = 7
	// persistentStreak is how many failures in a row get a condition, which stays until a new Pod has lasted provenAfter.
	persistentStreak = 3
	provenAfter      = time.Minute
)

// delayAfter takes a number of failures in a row, at least one.
func delayAfter(failures int) time.Duration {
	return min(firstDelay<<(min(failures, longestStreak)-1), longestDelay)
}

// A streak is a Job's failures since its last success. It is remembered, since counted Pods are
// not read again and may be deleted.
type streak struct {
	lastSuccess time.Time
	failures    []ending // newest first
}

type ending struct {
	pod types.UID
	at  time.Time
}

// recallStreak falls back on the Pods that still exist, so that a restart does not cut a delay short.
func recallStreak(v control.View, job *batchv1.Job) streak {
	if remembered, found := control.Recall[streak](v); found {
		return remembered
	}
	var past podSets
	for _, pod := range kinds.Pods.OwnedBy(v, job.UID) {
		switch {
		case pod.Status.Phase == corev1.PodSucceeded:
			past.succeeded = append(past.succeeded, pod)
		case pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil: // or else the Job may have stopped it
			past.failed = append(past.failed, pod)
		}
	}
	return streak{}.including(past)
}

// including may be given the same Pods again and again.
func (s streak) including(pods podSets) streak {
	for _, pod := range pods.succeeded {
		s.lastSuccess = later(s.lastSuccess, endOf(pod))
	}
	failures := slices.Clone(s.failures)
	for _, pod := range pods.failed {
		if !slices.ContainsFunc(s.failures, func(known ending) bool { return known.pod == pod.UID }) {
			failures = append(failures, ending{pod.UID, endOf(pod)})
		}
	}
	// Times are whole seconds. A failure in the second of a success stays, or nothing would brake within it.
	failures = slices.DeleteFunc(failures, func(e ending) bool { return e.at.Before(s.lastSuccess) })
	slices.SortStableFunc(failures, func(a, b ending) int { return b.at.Compare(a.at) })
	return streak{s.lastSuccess, slices.Clone(failures[:min(len(failures), longestStreak)])}
}

func (s streak) nextTry() time.Time {
	if len(s.failures) == 0 {
		return time.Time{}
	}
	return s.failures[0].at.Add(delayAfter(len(s.failures)))
}

// endOf estimates when a Pod finished or was given up, which no field records.
func endOf(pod *corev1.Pod) time.Time {
	var end time.Time
	for _, container := range containerStatuses(pod) {
		if stopped := container.State.Terminated; stopped != nil {
			end = later(end, stopped.FinishedAt.Time)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionFalse {
			end = later(end, condition.LastTransitionTime.Time)
		}
	}
	if pod.DeletionTimestamp != nil && (end.IsZero() || !podstate.Finished(pod)) {
		end = pod.DeletionTimestamp.Add(-time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second)
	}
	return later(end, pod.CreationTimestamp.Time)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// attempts are the failures of one index. With backoffLimitPerIndex, each Pod's annotations tell of those before it.
type attempts struct{ counted, ignored int }

// attemptsWith returns the failures of a failed Pod's index, its own included.
func attemptsWith(job *batchv1.Job, pod *corev1.Pod) attempts {
	read := func(annotation string) int {
		n, _ := strconv.ParseInt(pod.Annotations[annotation], 10, 32) // none, if it is missing or malformed
		return max(int(n), 0)
	}
	a := attempts{read(batchv1.JobIndexFailureCountAnnotation), read(batchv1.JobIndexIgnoredFailureCountAnnotation)}
	if ruleFor(job, pod).action == batchv1.PodFailurePolicyActionIgnore {
		a.ignored++
	} else {
		a.counted++
	}
	return a
}

func (a attempts) total() int { return a.counted + a.ignored }

func (a attempts) writeTo(pod *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobIndexFailureCountAnnotation, strconv.Itoa(a.counted))
	if a.ignored > 0 {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobIndexIgnoredFailureCountAnnotation, strconv.Itoa(a.ignored))
	}
}

// retries has the latest failure of each index that awaits its next Pod, under backoffLimitPerIndex.
type retries map[int]retry

type retry struct {
	attempts
	failed *corev1.Pod
}

func retriesAmong(job *batchv1.Job, pods podSets, books *ledger) retries {
	if job.Spec.BackoffLimitPerIndex == nil {
		return nil
	}
	due := retries{}
	for _, pod := range pods.failed {
		index, valid := indexOf(job, pod)
		if soFar := attemptsWith(job, pod); valid && !books.closed(index) && soFar.total() > due[index].total() {
			due[index] = retry{soFar, pod}
		}
	}
	for _, pod := range pods.active {
		if index, valid := indexOf(job, pod); valid {
			delete(due, index)
		}
	}
	return due
}

// held are the Pods that keep their finalizer, since nothing else knows how often their index has failed.
func (r retries) held() sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, one := range r {
		uids.Insert(one.failed.UID)
	}
	return uids
}

func (r retry) nextTry() time.Time {
	if r.failed == nil {
		return time.Time{}
	}
	return endOf(r.failed).Add(delayAfter(r.total()))
}
