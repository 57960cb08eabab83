package job

import (
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// attempts are the failures of one index. With backoffLimitPerIndex, each Pod's annotations hold the number of failures
// before it.
type attempts struct{ counted, ignored int }

// attemptsWith returns the failures of a failed Pod's index, its own included.
func attemptsWith(job *batchv1.Job, pod *corev1.Pod) attempts {
	read := func(annotation string) int {
		n, _ := strconv.ParseInt(pod.Annotations[annotation], 10, 32) // none, if it is missing or malformed
		return max(int(n), 0)
	}
	a := attempts{read(batchv1.JobIndexFailureCountAnnotation), read(batchv1.JobIndexIgnoredFailureCountAnnotation)}
	if matchFailurePolicy(job, pod).action == batchv1.PodFailurePolicyActionIgnore {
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

func retriesAmong(job *batchv1.Job, pods podSets, counts *podCounts) retries {
	if job.Spec.BackoffLimitPerIndex == nil {
		return nil
	}
	due := retries{}
	for _, pod := range pods.failed {
		index, valid := indexOf(job, pod)
		if soFar := attemptsWith(job, pod); valid && !counts.closed(index) && soFar.total() > due[index].total() {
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

// held returns the Pods that must keep their finalizer until their replacement exists, since their annotations are the
// only record of how often their index has failed.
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
	return finishTime(r.failed).Add(delayAfter(r.total()))
}
