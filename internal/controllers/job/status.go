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
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// A statusBuilder builds a Job's next status, apart from the podCounts, and the events for its changes.
type statusBuilder struct {
	batchv1.JobStatus
	events []control.Event

	job *batchv1.Job
	now metav1.Time
}

func newStatusBuilder(job *batchv1.Job, pods podSets, now time.Time) *statusBuilder {
	b := &statusBuilder{JobStatus: *job.Status.DeepCopy(), job: job, now: metav1.NewTime(now.Truncate(time.Second))}
	b.Conditions = slices.DeleteFunc(b.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == podcontrol.ReplicaFailure
	})
	b.Active = int32(len(pods.active))
	b.Ready = new(int32(len(filter(pods.active, podstate.Ready))))
	b.Terminating = new(int32(len(pods.terminating)))
	return b
}

// syncSuspension updates the Suspended condition. It also sets status.startTime, and resets it when the Job resumes.
func (b *statusBuilder) syncSuspension(set features.Set) {
	switch was, is := jobstate.Condition(b.job, batchv1.JobSuspended) != nil, *b.job.Spec.Suspend; {
	case is && !was:
		b.set(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
		b.events = append(b.events, control.Normal("Suspended", "Job suspended"))
		if set.Enabled(features.MutableSchedulingDirectivesForSuspendedJobs) {
			b.StartTime = nil // the server lets a template change only while the Job has not started
		}
	case was && !is:
		b.set(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		b.events = append(b.events, control.Normal("Resumed", "Job resumed"))
		b.StartTime = &b.now
	case !is:
		b.StartTime = cmp.Or(b.StartTime, &b.now)
	}
}

// setReplicaFailure sets the ReplicaFailure condition, which a Job has only until its outcome is known.
func (b *statusBuilder) setReplicaFailure(failure podcontrol.Failure) {
	if failure.Reason != "" {
		b.Conditions = append(b.Conditions, batchv1.JobCondition{
			Type: podcontrol.ReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message,
		})
	}
}

// setInterimCondition sets FailureTarget or SuccessCriteriaMet.
func (b *statusBuilder) setInterimCondition(o outcome) {
	interim := batchv1.JobSuccessCriteriaMet
	if o.failure {
		interim = batchv1.JobFailureTarget
	}
	b.set(interim, corev1.ConditionTrue, o.reason, o.message)
}

// finish sets Failed or Complete.
func (b *statusBuilder) finish(o outcome) {
	// A queueing controller such as Kueue may have cleared the start time of a suspended Job. Validation lets only a
	// suspended Job with zero completions finish without one.
	if spec := &b.job.Spec; !*spec.Suspend || !ptr.Equal(spec.Completions, new(int32(0))) {
		b.StartTime = cmp.Or(b.StartTime, &b.now)
	}
	if o.failure {
		b.set(batchv1.JobFailed, corev1.ConditionTrue, o.reason, o.message)
		b.events = append(b.events, control.Warning(o.reason, o.message))
		return
	}
	b.set(batchv1.JobComplete, corev1.ConditionTrue, o.reason, o.message)
	b.events = append(b.events, control.Normal("Completed", "Job completed"))
	b.CompletionTime = &b.now
	if b.now.Before(b.StartTime) { // it was started by a controller whose clock is ahead
		b.CompletionTime = b.StartTime
	}
}

func (b *statusBuilder) set(kind batchv1.JobConditionType, status corev1.ConditionStatus, reason, message string) {
	b.Conditions = slices.DeleteFunc(b.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
	b.Conditions = append(b.Conditions, batchv1.JobCondition{
		Type: kind, Status: status, Reason: reason, Message: message, LastProbeTime: b.now, LastTransitionTime: b.now,
	})
}
