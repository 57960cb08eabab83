package batch

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// is reports whether a condition is true.
func is(job *batchv1.Job, condition batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

func finished(job *batchv1.Job) bool {
	return is(job, batchv1.JobComplete) || is(job, batchv1.JobFailed)
}

// validateJobStatus holds every controller that spec.managedBy may name to the same life cycle.
func validateJobStatus(at check.Field, job, old *batchv1.Job) {
	at = at.Child("status")
	validateCounters(at, &job.Status)
	if !at.Enabled(features.JobManagedBy) { // only the built-in controller writes it then
		at.Child("conditions").Must(!is(job, batchv1.JobSuccessCriteriaMet) ||
			!is(job, batchv1.JobFailed) && !is(job, batchv1.JobFailureTarget),
			field.OmitValueType{}, "cannot have conditions of both success and failure")
		at.Child("conditions").Must(is(job, batchv1.JobSuccessCriteriaMet) || !is(old, batchv1.JobSuccessCriteriaMet),
			field.OmitValueType{}, "cannot disable the terminal SuccessCriteriaMet=True condition")
		return
	}
	validatePodCounts(at, job, old)
	validateConditions(at.Child("conditions"), job, old)
	validateTimes(at, job, old)
	validateStatusIndexes(at, job, old)
}

func validateCounters(at check.Field, status *batchv1.JobStatus) {
	check.Min(at.Child("active"), status.Active, 0)
	check.Min(at.Child("succeeded"), status.Succeeded, 0)
	check.Min(at.Child("failed"), status.Failed, 0)
	check.MinIfSet(at.Child("ready"), status.Ready, 0)
	check.MinIfSet(at.Child("terminating"), status.Terminating, 0)

	uncounted, seen := ptr.Deref(status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{}), check.Unique[types.UID]{}
	validateUIDs := func(list string, uids []types.UID) {
		for at, uid := range check.Each(at.Child("uncountedTerminatedPods", list), uids) {
			if at.Must(uid != "", uid, "must not be empty") {
				seen.Add(at, uid)
			}
		}
	}
	validateUIDs("succeeded", uncounted.Succeeded)
	validateUIDs("failed", uncounted.Failed)
}

func validatePodCounts(at check.Field, job, old *batchv1.Job) {
	status := &job.Status
	atMost(at.Child("ready"), status.Ready, max(status.Active, 0))
	check.Min(at.Child("failed"), status.Failed, old.Status.Failed)
	if !indexed(&job.Spec) || !ptr.Equal(job.Spec.Completions, job.Spec.Parallelism) { // or it may have been scaled down
		check.Min(at.Child("succeeded"), status.Succeeded, old.Status.Succeeded)
	}
	if finished(job) {
		uncounted := ptr.Deref(status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
		at.Child("active").Must(status.Active <= 0, status.Active, "must be 0 for a finished Job")
		at.Child("terminating").Must(ptr.Deref(status.Terminating, 0) <= 0, status.Terminating, "must be 0 for a finished Job")
		at.Child("uncountedTerminatedPods").Must(len(uncounted.Succeeded)+len(uncounted.Failed) == 0,
			uncounted, "must be empty for a finished Job")
	}
}

func validateConditions(at check.Field, job, old *batchv1.Job) {
	refuseIf := func(wrong bool, detail string) { at.Must(!wrong, field.OmitValueType{}, detail) }
	for _, final := range []batchv1.JobConditionType{
		batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet,
	} {
		refuseIf(is(old, final) && !is(job, final), "cannot disable the terminal "+string(final)+"=True condition")
	}
	succeeding, failing := is(job, batchv1.JobSuccessCriteriaMet), is(job, batchv1.JobFailureTarget)
	complete, failed := is(job, batchv1.JobComplete), is(job, batchv1.JobFailed)
	refuseIf(complete && !succeeding, "cannot set Complete=True condition without the SuccessCriteriaMet=true condition")
	refuseIf(failed && !failing, "cannot set Failed=True condition without the FailureTarget=true condition")
	refuseIf((complete || succeeding) && (failed || failing), "cannot have conditions of both success and failure")
}

func validateTimes(at check.Field, job, old *batchv1.Job) {
	start, end := job.Status.StartTime, job.Status.CompletionTime
	neverRuns := *job.Spec.Suspend && ptr.Equal(job.Spec.Completions, new(int32(0)))
	if start == nil && finished(job) && !neverRuns {
		at.Child("startTime").Required("startTime is required for finished job")
	}
	resuming := is(old, batchv1.JobSuspended) && !is(job, batchv1.JobSuspended)
	if before := old.Status.StartTime; before != nil && !before.Equal(start) && !*job.Spec.Suspend && !resuming {
		at.Child("startTime").Required("startTime cannot be changed or removed for unsuspended job")
	}

	at = at.Child("completionTime")
	if complete := is(job, batchv1.JobComplete); end == nil && complete {
		at.Required("completionTime is required for Complete jobs")
	} else {
		at.Must(end == nil || complete, end, "cannot set completionTime when there is no Complete=True condition")
	}
	at.Must(!end.Before(start), end, "must be equal to or after `startTime`")
	if end != nil && old.Status.CompletionTime != nil {
		check.Immutable(at, end, old.Status.CompletionTime)
	}
}

func validateStatusIndexes(at check.Field, job, old *batchv1.Job) {
	status := &job.Status
	// Those that did not change may be from before the Job was scaled down.
	completedChanged, failedChanged := status.CompletedIndexes != old.Status.CompletedIndexes,
		!ptr.Equal(status.FailedIndexes, old.Status.FailedIndexes)
	completions := ptr.Deref(job.Spec.Completions, 0)
	validate := func(at check.Field, text string, changed bool) indexes {
		parsed, err := parseIndexes(text, completions)
		if err != nil && changed {
			at.Invalid(text, err.Error())
		}
		return parsed
	}
	completedAt, failedAt := at.Child("completedIndexes"), at.Child("failedIndexes")
	completedAt.Must(status.CompletedIndexes == "" || indexed(&job.Spec),
		status.CompletedIndexes, "requires indexed completion mode")
	failedAt.Must(status.FailedIndexes == nil || job.Spec.BackoffLimitPerIndex != nil,
		status.FailedIndexes, "requires spec.backoffLimitPerIndex")
	completed := validate(completedAt, status.CompletedIndexes, completedChanged)
	failed := validate(failedAt, ptr.Deref(status.FailedIndexes, ""), failedChanged)
	failedAt.Must(!failed.overlaps(completed), status.FailedIndexes, "must not overlap with completedIndexes")
}
