package cronjob

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// statusOf updates the stored status from the Jobs. Its timestamps never move backwards.
func statusOf(cj *batchv1.CronJob, owned ownedJobs) batchv1.CronJobStatus {
	status := batchv1.CronJobStatus{
		LastScheduleTime: cj.Status.LastScheduleTime, LastSuccessfulTime: cj.Status.LastSuccessfulTime,
	}
	for _, job := range owned.all {
		if scheduledTime, scheduled := scheduledTimeOf(cj, job); scheduled {
			status.LastScheduleTime = latest(status.LastScheduleTime, scheduledTime)
		}
	}
	for _, job := range owned.succeeded {
		if end := job.Status.CompletionTime; end != nil {
			status.LastSuccessfulTime = latest(status.LastSuccessfulTime, end.Time)
		}
	}
	for _, job := range owned.running {
		status.Active = append(status.Active, owned.referenceTo(job))
	}
	return status
}

func latest(known *metav1.Time, other time.Time) *metav1.Time {
	if other.IsZero() || known != nil && !other.After(known.Time) {
		return known
	}
	return &metav1.Time{Time: other}
}

// referenceTo reuses a stored reference, whose resourceVersion would otherwise change with each update of the Job.
func (owned ownedJobs) referenceTo(job *batchv1.Job) corev1.ObjectReference {
	if stored, listed := owned.listed[job.UID]; listed {
		return stored
	}
	return corev1.ObjectReference{
		APIVersion: batchv1.SchemeGroupVersion.String(), Kind: kinds.Jobs.Kind,
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, ResourceVersion: job.ResourceVersion,
	}
}

// inactiveJobEvents returns an event for each Job that leaves status.active. A Job that the policy Replace deleted has
// had its event already.
func inactiveJobEvents(cj *batchv1.CronJob, owned ownedJobs, replacing bool) (events []control.Event) {
	for _, ref := range cj.Status.Active {
		switch job := owned.all[ref.UID]; {
		case job == nil && !replacing:
			events = append(events, control.Normal("MissingJob", "Active job went missing: "+ref.Name))
		case job != nil && jobstate.Finished(job):
			events = append(events, control.Normal("SawCompletedJob",
				fmt.Sprintf("Saw completed job: %s, condition: %s", ref.Name, jobstate.FinishedCondition(job).Type)))
		}
	}
	return events
}
