// Package cronjob implements the CronJob controller, which starts Jobs on a schedule and deletes old ones.
//
// However many scheduled times were missed, only the most recent one gets a Job.
package cronjob

import (
	"cmp"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller starts each CronJob's Jobs on time.
var Controller = control.Controller[*batchv1.CronJob]{
	Identity: control.Identity{Name: "cronjob"},
	For:      kinds.CronJobs,
	Uses:     []control.Access{kinds.Jobs.Read(control.Create, control.Delete)},
	Plan:     plan,
}

type cronPlan = control.Plan[*batchv1.CronJob]

// lastStart is the scheduled time of the last Job that was created. It is remembered until status.lastScheduleTime has
// it: a short Job with a TTL can be gone before that status is stored, and would be started again.
type lastStart struct{ scheduledTime time.Time }

func plan(v control.View, cj *batchv1.CronJob) (p cronPlan) {
	owned := ownedJobsOf(v, cj)
	p.Status = &batchv1.CronJob{Status: statusOf(cj, owned)}
	status := &p.Status.Status
	remembered, _ := control.Recall[lastStart](v)
	status.LastScheduleTime = latest(status.LastScheduleTime, remembered.scheduledTime)
	if cj.DeletionTimestamp != nil {
		p.Why = "it is being deleted"
		return p
	}

	scheduledTime, due := dueTime(v, &p, cj)
	if due {
		start(v, &p, cj, owned, scheduledTime)
	}
	p.Events = append(p.Events,
		inactiveJobEvents(cj, owned, due && cj.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent)...)

	if equality.Semantic.DeepEqual(*status, cj.Status) { // delete no Job until the stored status reflects it
		p.Add(remove(beyondLimit(cj.Spec.SuccessfulJobsHistoryLimit, owned.succeeded))...)
		p.Add(remove(beyondLimit(cj.Spec.FailedJobsHistoryLimit, owned.failed))...)
	} else if status.LastScheduleTime != nil {
		p.Memory = control.Remember(lastStart{status.LastScheduleTime.Time})
	}
	return p
}

// dueTime returns the scheduled time whose Job should start now, if any, and requests a reconcile at the next one.
func dueTime(v control.View, p *cronPlan, cj *batchv1.CronJob) (scheduledTime time.Time, due bool) {
	if *cj.Spec.Suspend {
		p.Why = "it is suspended"
		return scheduledTime, false
	}
	sched, warning := scheduleOf(&cj.Spec)
	if warning != nil {
		p.Events, p.Why = append(p.Events, *warning), warning.Message
		return scheduledTime, false
	}
	since := cmp.Or(p.Status.Status.LastScheduleTime, &cj.CreationTimestamp).Time
	scheduledTime, due = sched.latest(since, v.Now())
	if due {
		since = scheduledTime
	}
	p.Why = "its schedule names no date that comes"
	if next, found := sched.next(since); found && !v.Reached(next) {
		p.Why = "the next Job is due at " + next.Format(time.RFC3339)
	}
	if deadline := cj.Spec.StartingDeadlineSeconds; due && deadline != nil &&
		v.Now().Unix()-scheduledTime.Unix() > *deadline {
		p.Warn("MissSchedule", "Missed scheduled time to start a job: "+scheduledTime.UTC().Format(time.RFC1123Z))
		return scheduledTime, false
	}
	return scheduledTime, due
}

// start creates the Job for a scheduled time, if the concurrency policy allows it.
func start(v control.View, p *cronPlan, cj *batchv1.CronJob, owned ownedJobs, scheduledTime time.Time) {
	existing, taken := jobs.Get(v, cj.Namespace, jobName(cj, scheduledTime))
	switch policy, replaced := cj.Spec.ConcurrencyPolicy, remove(owned.running); {
	case taken && metav1.IsControlledBy(existing, cj): // it lost its annotation, or "@every" is due twice in a minute
		p.Status.Status.LastScheduleTime = &metav1.Time{Time: scheduledTime}
	case taken:
		p.Why = "a Job is due, but another has its name"
		p.Warn("FailedCreate", "Error creating job: "+existing.Name+" already exists, and belongs to something else")
		p.WaitFor(kinds.Jobs.Ref(existing))
	case policy == batchv1.ForbidConcurrent && len(owned.running) > 0:
		p.Why = "a Job is due, but an earlier one still runs"
		p.Note("JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid")
		for _, job := range owned.running {
			p.WaitFor(kinds.Jobs.Ref(job))
		}
	case policy == batchv1.ReplaceConcurrent && len(replaced) > 0:
		p.Why = "a Job is due, and the earlier ones make way"
		p.Add(replaced...)
	default:
		p.Why = "a Job is due"
		p.Add(create(cj, scheduledTime).Remembering(control.Remember(lastStart{scheduledTime})))
	}
	for _, refused := range v.Failures() {
		p.Why += ", but: " + refused.Err.Error()
	}
}
