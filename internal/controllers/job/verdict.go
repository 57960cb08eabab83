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

// A verdict is how a Job ends. It shows first as FailureTarget or SuccessCriteriaMet, and as Failed or
// Complete once all Pods have stopped.
type verdict struct {
	failure         bool
	reason, message string
}

func failure(reason, message string) verdict { return verdict{true, reason, message} }
func success(reason, message string) verdict { return verdict{false, reason, message} }

func verdictOf(interim *batchv1.JobCondition) verdict {
	return verdict{interim.Type == batchv1.JobFailureTarget, interim.Reason, interim.Message}
}

// judge weighs the grounds for failure before those for success.
func judge(v control.View, job *batchv1.Job, pods podSets, books *ledger, start *metav1.Time, lastSuccess time.Time) (_ verdict, decided bool) {
	if lost, is := judgeFailures(job, pods, books); is {
		return lost, true
	}
	won, isWon := judgeSuccesses(job, pods, books)
	// Work that was done in time is not failed for being seen late.
	if deadline, set := deadlineOf(job, start); set && v.Reached(deadline) && (!isWon || !lastSuccess.Before(deadline)) {
		return failure(batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline"), true
	}
	return won, isWon
}

func judgeFailures(job *batchv1.Job, pods podSets, books *ledger) (_ verdict, decided bool) {
	for _, pod := range filter(pods.failed, books.isNew) {
		if rule := ruleFor(job, pod); rule.action == batchv1.PodFailurePolicyActionFailJob {
			return failure(batchv1.JobReasonPodFailurePolicy, rule.message), true
		}
	}
	switch spec, failedIndexes := &job.Spec, books.failedIndexes.count(); {
	case books.failures() > int(*spec.BackoffLimit) || restartedTooOften(job, pods):
		return failure(batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit"), true
	case spec.MaxFailedIndexes != nil && failedIndexes > int(*spec.MaxFailedIndexes):
		return failure(batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes"), true
	case failedIndexes > 0 && failedIndexes+books.successes() >= int(*spec.Completions):
		return failure(batchv1.JobReasonFailedIndexes, "Job has failed indexes"), true
	}
	return verdict{}, false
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

func judgeSuccesses(job *batchv1.Job, pods podSets, books *ledger) (_ verdict, decided bool) {
	if position, met := metSuccessRule(job, books.completedIndexes); met {
		return success(batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", position)), true
	}
	needed := 1 // in a work queue, one success says that the queue is empty
	if job.Spec.Completions != nil {
		needed = int(*job.Spec.Completions)
	}
	return success(batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods"),
		books.successes() >= needed && len(pods.active) == 0
}

func deadlineOf(job *batchv1.Job, start *metav1.Time) (deadline time.Time, set bool) {
	const longest = int64(math.MaxInt64 / time.Second)
	seconds := job.Spec.ActiveDeadlineSeconds
	if seconds == nil || *seconds > longest || *job.Spec.Suspend {
		return time.Time{}, false
	}
	return start.Add(time.Duration(*seconds) * time.Second), true
}
