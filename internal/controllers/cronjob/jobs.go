package cronjob

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// jobs filters out the updates of a Job's progress, which do not concern its CronJob.
var jobs = kinds.Jobs.Only(func(old, cur *batchv1.Job) bool {
	return jobstate.Finished(old) != jobstate.Finished(cur) ||
		jobstate.FinishedOrDeleting(old) != jobstate.FinishedOrDeleting(cur) ||
		!equality.Semantic.DeepEqual(old.OwnerReferences, cur.OwnerReferences)
})

// ownedJobs are the Jobs of one CronJob. One that was created by hand counts towards the history limits, but never as
// running, so the concurrency policy ignores it.
type ownedJobs struct {
	all                        map[types.UID]*batchv1.Job
	running, succeeded, failed []*batchv1.Job
	// listed are the references in the stored status.active.
	listed map[types.UID]corev1.ObjectReference
}

func ownedJobsOf(v control.View, cj *batchv1.CronJob) ownedJobs {
	owned := ownedJobs{all: map[types.UID]*batchv1.Job{}, listed: map[types.UID]corev1.ObjectReference{}}
	for _, ref := range cj.Status.Active {
		owned.listed[ref.UID] = ref
	}
	for _, job := range jobs.OwnedBy(v, cj.UID) {
		if !metav1.IsControlledBy(job, cj) || job.Namespace != cj.Namespace {
			continue
		}
		owned.all[job.UID] = job
		_, listed := owned.listed[job.UID]
		_, scheduled := scheduledTimeOf(cj, job)
		switch end := jobstate.FinishedCondition(job); {
		case end != nil && end.Type == batchv1.JobComplete:
			owned.succeeded = append(owned.succeeded, job)
		case end != nil:
			owned.failed = append(owned.failed, job)
		case scheduled || listed:
			owned.running = append(owned.running, job)
		}
	}
	return owned
}

// jobName is the same for every attempt at one scheduled time, so that the server accepts only one of them.
func jobName(cj *batchv1.CronJob, scheduledTime time.Time) string {
	return fmt.Sprintf("%s-%d", cj.Name, scheduledTime.Unix()/60)
}

// scheduledTimeOf returns the scheduled time for which a Job was created. A copy under another name has none.
func scheduledTimeOf(cj *batchv1.CronJob, job *batchv1.Job) (scheduledTime time.Time, scheduled bool) {
	scheduledTime, err := time.Parse(time.RFC3339, job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
	return scheduledTime, err == nil && job.Name == jobName(cj, scheduledTime)
}

func create(cj *batchv1.CronJob, scheduledTime time.Time) control.Write {
	template := cj.Spec.JobTemplate.DeepCopy()
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cj.Namespace, Name: jobName(cj, scheduledTime),
			Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: kinds.CronJobs.ControlledBy(cj),
		},
		Spec: template.Spec,
	}
	if cj.Spec.TimeZone == nil {
		scheduledTime = scheduledTime.UTC()
	}
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation,
		scheduledTime.Format(time.RFC3339))
	return kinds.Jobs.Create(job).
		OnSuccess(control.Normal("SuccessfulCreate", "Created job "+job.Name)).
		OnFailure(control.Warning("FailedCreate", "Error creating job: "+control.Cause))
}

// remove deletes Jobs with background propagation, since by default a Job's Pods would be orphaned.
func remove(toDelete []*batchv1.Job) (writes []control.Write) {
	for _, job := range toDelete {
		if job.DeletionTimestamp == nil {
			background := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
			writes = append(writes, kinds.Jobs.DeleteWith(job, background).
				OnSuccess(control.Normal("SuccessfulDelete", "Deleted job "+job.Name)).
				OnFailure(control.Warning("FailedDelete", "Error deleting job: "+control.Cause)))
		}
	}
	return writes
}

// beyondLimit returns the finished Jobs that a history limit has no room for: those that started first.
func beyondLimit(limit *int32, finished []*batchv1.Job) []*batchv1.Job {
	started := func(job *batchv1.Job) time.Time { return cmp.Or(job.Status.StartTime, &job.CreationTimestamp).Time }
	oldestFirst := slices.SortedStableFunc(slices.Values(finished), func(a, b *batchv1.Job) int {
		return started(a).Compare(started(b))
	})
	return oldestFirst[:max(len(finished)-int(ptr.Deref(limit, int32(len(finished)))), 0)]
}
