package job

import (
	"cmp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// A report is a Job's next status, apart from the ledger, and the events that tell of its changes.
type report struct {
	batchv1.JobStatus
	events []control.Event

	job *batchv1.Job
	now metav1.Time
}

func newReport(job *batchv1.Job, pods podSets, now time.Time) *report {
	r := &report{JobStatus: *job.Status.DeepCopy(), job: job, now: metav1.NewTime(now.Truncate(time.Second))}
	r.Conditions = slices.DeleteFunc(r.Conditions, func(c batchv1.JobCondition) bool { return c.Type == podcontrol.ReplicaFailure })
	r.Active = int32(len(pods.active))
	r.Ready = new(int32(len(filter(pods.active, podstate.Ready))))
	r.Terminating = new(int32(len(pods.terminating)))
	return r
}

// followSuspension also starts the Job's clock, and starts it anew when the Job resumes.
func (r *report) followSuspension() {
	switch was, is := jobstate.Condition(r.job, batchv1.JobSuspended) != nil, *r.job.Spec.Suspend; {
	case is && !was:
		r.set(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
		r.events = append(r.events, control.Normal("Suspended", "Job suspended"))
	case was && !is:
		r.set(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		r.events = append(r.events, control.Normal("Resumed", "Job resumed"))
		r.StartTime = &r.now
	case !is:
		r.StartTime = cmp.Or(r.StartTime, &r.now)
	}
}

// tell sets the ReplicaFailure condition, which a Job has only until its outcome is clear.
func (r *report) tell(failure podcontrol.Failure) {
	if failure.Reason != "" {
		r.Conditions = append(r.Conditions, batchv1.JobCondition{
			Type: podcontrol.ReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message,
		})
	}
}

func (r *report) announce(v verdict) {
	interim := batchv1.JobSuccessCriteriaMet
	if v.failure {
		interim = batchv1.JobFailureTarget
	}
	r.set(interim, corev1.ConditionTrue, v.reason, v.message)
}

func (r *report) finish(v verdict) {
	// A queue may have cleared the start time of a suspended Job. Only one that never had work may end without.
	if spec := &r.job.Spec; !*spec.Suspend || !ptr.Equal(spec.Completions, new(int32(0))) {
		r.StartTime = cmp.Or(r.StartTime, &r.now)
	}
	if v.failure {
		r.set(batchv1.JobFailed, corev1.ConditionTrue, v.reason, v.message)
		r.events = append(r.events, control.Warning(v.reason, v.message))
		return
	}
	r.set(batchv1.JobComplete, corev1.ConditionTrue, v.reason, v.message)
	r.events = append(r.events, control.Normal("Completed", "Job completed"))
	r.CompletionTime = &r.now
	if r.now.Before(r.StartTime) { // it was started by a controller whose clock is ahead
		r.CompletionTime = r.StartTime
	}
}

func (r *report) set(kind batchv1.JobConditionType, status corev1.ConditionStatus, reason, message string) {
	r.Conditions = slices.DeleteFunc(r.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
	r.Conditions = append(r.Conditions, batchv1.JobCondition{
		Type: kind, Status: status, Reason: reason, Message: message, LastProbeTime: r.now, LastTransitionTime: r.now,
	})
}
