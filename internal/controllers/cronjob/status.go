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

// statusOf adds what the Jobs tell to the stored status. Its times never go back.
func statusOf(cj *batchv1.CronJob, b brood) batchv1.CronJobStatus {
	status := batchv1.CronJobStatus{LastScheduleTime: cj.Status.LastScheduleTime, LastSuccessfulTime: cj.Status.LastSuccessfulTime}
	for _, job := range b.all {
		if slot, scheduled := slotOf(cj, job); scheduled {
			status.LastScheduleTime = latest(status.LastScheduleTime, slot)
		}
	}
	for _, job := range b.succeeded {
		if end := job.Status.CompletionTime; end != nil {
			status.LastSuccessfulTime = latest(status.LastSuccessfulTime, end.Time)
		}
	}
	for _, job := range b.running {
		status.Active = append(status.Active, b.referenceTo(job))
	}
	return status
}

func latest(known *metav1.Time, other time.Time) *metav1.Time {
	if other.IsZero() || known != nil && !other.After(known.Time) {
		return known
	}
	return &metav1.Time{Time: other}
}

// referenceTo keeps a stored reference, whose version would otherwise change with the Job's.
func (b brood) referenceTo(job *batchv1.Job) corev1.ObjectReference {
	if stored, listed := b.listed[job.UID]; listed {
		return stored
	}
	return corev1.ObjectReference{
		APIVersion: batchv1.SchemeGroupVersion.String(), Kind: kinds.Jobs.Kind,
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, ResourceVersion: job.ResourceVersion,
	}
}

// departures tells of the Jobs that leave the active list. Replaced ones have had their event.
func departures(cj *batchv1.CronJob, b brood, replacing bool) (events []control.Event) {
	for _, ref := range cj.Status.Active {
		switch job := b.all[ref.UID]; {
		case job == nil && !replacing:
			events = append(events, control.Normal("MissingJob", "Active job went missing: "+ref.Name))
		case job != nil && jobstate.Finished(job):
			events = append(events, control.Normal("SawCompletedJob",
				fmt.Sprintf("Saw completed job: %s, condition: %s", ref.Name, jobstate.End(job).Type)))
		}
	}
	return events
}
