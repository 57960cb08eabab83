package job

import (
	"fmt"
	"math"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
)

// An outcome is how a Job ends. It shows first as the condition FailureTarget or SuccessCriteriaMet, and as Failed or
// Complete once all Pods have stopped.
type outcome struct {
	failure         bool
	reason, message string
}

func failure(reason, message string) outcome { return outcome{true, reason, message} }
func success(reason, message string) outcome { return outcome{false, reason, message} }

func outcomeOf(interim *batchv1.JobCondition) outcome {
	return outcome{interim.Type == batchv1.JobFailureTarget, interim.Reason, interim.Message}
}

// findOutcome reports whether the Job has failed or succeeded. A failure takes precedence.
func findOutcome(
	v control.View, job *batchv1.Job, pods podSets, counts *podCounts, start *metav1.Time, lastSuccess time.Time,
) (_ outcome, decided bool) {
	if failed, is := findFailure(job, pods, counts); is {
		return failed, true
	}
	succeeded, hasSucceeded := findSuccess(job, pods, counts)
	// A Job whose last Pod succeeded before the deadline does not fail because the controller saw that late.
	if deadline, set := deadlineOf(job, start); set && v.Reached(deadline) &&
		(!hasSucceeded || !lastSuccess.Before(deadline)) {
		return failure(batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline"), true
	}
	return succeeded, hasSucceeded
}

func findFailure(job *batchv1.Job, pods podSets, counts *podCounts) (_ outcome, decided bool) {
	for _, pod := range filter(pods.failed, counts.isNew) {
		if rule := matchFailurePolicy(job, pod); rule.action == batchv1.PodFailurePolicyActionFailJob {
			return failure(batchv1.JobReasonPodFailurePolicy, rule.message), true
		}
	}
	switch spec, failedIndexes := &job.Spec, counts.failedIndexes.count(); {
	case counts.failures() > int(*spec.BackoffLimit) || restartedTooOften(job, pods):
		return failure(batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit"), true
	case spec.MaxFailedIndexes != nil && failedIndexes > int(*spec.MaxFailedIndexes):
		return failure(batchv1.JobReasonMaxFailedIndexesExceeded,
			"Job has exceeded the specified maximal number of failed indexes"), true
	case failedIndexes > 0 && failedIndexes+counts.successes() >= int(*spec.Completions):
		return failure(batchv1.JobReasonFailedIndexes, "Job has failed indexes"), true
	}
	return outcome{}, false
}

// restartedTooOften is the backoffLimit for containers that are retried within their Pod.
func restartedTooOften(job *batchv1.Job, pods podSets) bool {
	if job.Spec.Template.Spec.RestartPolicy != corev1.RestartPolicyOnFailure {
		return false
	}
	total := 0
	for _, pod := range pods.unfinished() {
		total += restarts(pod)
	}
	return total >= max(int(*job.Spec.BackoffLimit), 1)
}

func findSuccess(job *batchv1.Job, pods podSets, counts *podCounts) (_ outcome, decided bool) {
	if position, met := metSuccessRule(job, counts.completedIndexes); met {
		return success(batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", position)), true
	}
	needed := 1 // in a work queue, one success says that the queue is empty
	if job.Spec.Completions != nil {
		needed = int(*job.Spec.Completions)
	}
	return success(batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods"),
		counts.successes() >= needed && len(pods.active) == 0
}

func deadlineOf(job *batchv1.Job, start *metav1.Time) (deadline time.Time, set bool) {
	const longest = int64(math.MaxInt64 / time.Second)
	seconds := job.Spec.ActiveDeadlineSeconds
	if seconds == nil || *seconds > longest || *job.Spec.Suspend {
		return time.Time{}, false
	}
	return start.Add(time.Duration(*seconds) * time.Second), true
}
