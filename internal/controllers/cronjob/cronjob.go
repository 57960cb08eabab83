// Package cronjob decides when a CronJob starts a Job, and which of its old Jobs go.
//
// Only the latest slot that has come is ever started, however many were missed.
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

// lastStart is remembered until the status has it. A short Job with a TTL can be gone before that,
// and its slot would run again.
type lastStart struct{ slot time.Time }

func plan(v control.View, cj *batchv1.CronJob) (p cronPlan) {
	b := broodOf(v, cj)
	p.Status = &batchv1.CronJob{Status: statusOf(cj, b)}
	status := &p.Status.Status
	remembered, _ := control.Recall[lastStart](v)
	status.LastScheduleTime = latest(status.LastScheduleTime, remembered.slot)
	if cj.DeletionTimestamp != nil {
		p.Why = "it is being deleted"
		return p
	}

	slot, due := dueSlot(v, &p, cj)
	if due {
		start(v, &p, cj, b, slot)
	}
	p.Events = append(p.Events, departures(cj, b, due && cj.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent)...)

	if equality.Semantic.DeepEqual(*status, cj.Status) { // a Job goes only once the status has all that it tells
		p.Add(remove(beyond(cj.Spec.SuccessfulJobsHistoryLimit, b.succeeded))...)
		p.Add(remove(beyond(cj.Spec.FailedJobsHistoryLimit, b.failed))...)
	} else if status.LastScheduleTime != nil {
		p.Memory = control.Remember(lastStart{status.LastScheduleTime.Time})
	}
	return p
}

// dueSlot returns the slot that should start now, if any, and has the CronJob woken for the next.
func dueSlot(v control.View, p *cronPlan, cj *batchv1.CronJob) (slot time.Time, due bool) {
	if *cj.Spec.Suspend {
		p.Why = "it is suspended"
		return slot, false
	}
	slots, warning := scheduleOf(&cj.Spec)
	if warning != nil {
		p.Events, p.Why = append(p.Events, *warning), warning.Message
		return slot, false
	}
	since := cmp.Or(p.Status.Status.LastScheduleTime, &cj.CreationTimestamp).Time
	if slot, due = slots.latest(since, v.Now()); due {
		since = slot
	}
	p.Why = "its schedule names no date that comes"
	if next, found := slots.next(since); found && !v.Reached(next) {
		p.Why = "the next Job is due at " + next.Format(time.RFC3339)
	}
	if deadline := cj.Spec.StartingDeadlineSeconds; due && deadline != nil && v.Now().Unix()-slot.Unix() > *deadline {
		p.Warn("MissSchedule", "Missed scheduled time to start a job: "+slot.UTC().Format(time.RFC1123Z))
		return slot, false
	}
	return slot, due
}

// start makes the Job for a slot, as far as the concurrency policy lets it.
func start(v control.View, p *cronPlan, cj *batchv1.CronJob, b brood, slot time.Time) {
	namesake, taken := jobs.Get(v, cj.Namespace, jobName(cj, slot))
	switch policy, replaced := cj.Spec.ConcurrencyPolicy, remove(b.running); {
	case taken && metav1.IsControlledBy(namesake, cj): // it has lost its annotation, or "@every" has two slots in a minute
		p.Status.Status.LastScheduleTime = &metav1.Time{Time: slot}
	case taken:
		p.Why = "a Job is due, but another has its name"
		p.Warn("FailedCreate", "Error creating job: "+namesake.Name+" already exists, and belongs to something else")
		p.WaitFor(kinds.Jobs.Ref(namesake))
	case policy == batchv1.ForbidConcurrent && len(b.running) > 0:
		p.Why = "a Job is due, but an earlier one still runs"
		p.Note("JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid")
		for _, job := range b.running {
			p.WaitFor(kinds.Jobs.Ref(job))
		}
	case policy == batchv1.ReplaceConcurrent && len(replaced) > 0:
		p.Why = "a Job is due, and the earlier ones make way"
		p.Add(replaced...)
	default:
		p.Why = "a Job is due"
		p.Add(create(cj, slot).Remembering(control.Remember(lastStart{slot})))
	}
	for _, refused := range v.Failures() {
		p.Why += ", but: " + refused.Err.Error()
	}
}
