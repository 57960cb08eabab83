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

// jobs spares a CronJob the progress of its Jobs.
var jobs = kinds.Jobs.Only(func(old, cur *batchv1.Job) bool {
	return jobstate.Finished(old) != jobstate.Finished(cur) || jobstate.Over(old) != jobstate.Over(cur) ||
		!equality.Semantic.DeepEqual(old.OwnerReferences, cur.OwnerReferences)
})

// A brood is the Jobs of one CronJob. One that was made by hand is part of its history, but is never
// running: the concurrency policy does not see it.
type brood struct {
	all                        map[types.UID]*batchv1.Job
	running, succeeded, failed []*batchv1.Job
	// listed are the references in the stored status.active.
	listed map[types.UID]corev1.ObjectReference
}

func broodOf(v control.View, cj *batchv1.CronJob) brood {
	b := brood{all: map[types.UID]*batchv1.Job{}, listed: map[types.UID]corev1.ObjectReference{}}
	for _, ref := range cj.Status.Active {
		b.listed[ref.UID] = ref
	}
	for _, job := range jobs.OwnedBy(v, cj.UID) {
		if !metav1.IsControlledBy(job, cj) || job.Namespace != cj.Namespace {
			continue
		}
		b.all[job.UID] = job
		_, listed := b.listed[job.UID]
		_, scheduled := slotOf(cj, job)
		switch end := jobstate.End(job); {
		case end != nil && end.Type == batchv1.JobComplete:
			b.succeeded = append(b.succeeded, job)
		case end != nil:
			b.failed = append(b.failed, job)
		case scheduled || listed:
			b.running = append(b.running, job)
		}
	}
	return b
}

// jobName is the same for every try at a slot, so that the server takes only one.
func jobName(cj *batchv1.CronJob, slot time.Time) string {
	return fmt.Sprintf("%s-%d", cj.Name, slot.Unix()/60)
}

// slotOf returns the slot for which a Job was made. A copy under another name has none.
func slotOf(cj *batchv1.CronJob, job *batchv1.Job) (slot time.Time, scheduled bool) {
	slot, err := time.Parse(time.RFC3339, job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
	return slot, err == nil && job.Name == jobName(cj, slot)
}

func create(cj *batchv1.CronJob, slot time.Time) control.Write {
	template := cj.Spec.JobTemplate.DeepCopy()
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cj.Namespace, Name: jobName(cj, slot),
			Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: kinds.CronJobs.ControlledBy(cj),
		},
		Spec: template.Spec,
	}
	if cj.Spec.TimeZone == nil {
		slot = slot.UTC()
	}
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation, slot.Format(time.RFC3339))
	return kinds.Jobs.Create(job).
		OnSuccess(control.Normal("SuccessfulCreate", "Created job "+job.Name)).
		OnFailure(control.Warning("FailedCreate", "Error creating job: "+control.Cause))
}

// remove takes the Pods too, which a Job's default does not.
func remove(doomed []*batchv1.Job) (writes []control.Write) {
	for _, job := range doomed {
		if job.DeletionTimestamp == nil {
			writes = append(writes, kinds.Jobs.DeleteWith(job, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}).
				OnSuccess(control.Normal("SuccessfulDelete", "Deleted job "+job.Name)).
				OnFailure(control.Warning("FailedDelete", "Error deleting job: "+control.Cause)))
		}
	}
	return writes
}

// beyond returns the finished Jobs that a history limit has no room for: those that started first.
func beyond(limit *int32, finished []*batchv1.Job) []*batchv1.Job {
	started := func(job *batchv1.Job) time.Time { return cmp.Or(job.Status.StartTime, &job.CreationTimestamp).Time }
	oldestFirst := slices.SortedStableFunc(slices.Values(finished), func(a, b *batchv1.Job) int { return started(a).Compare(started(b)) })
	return oldestFirst[:max(len(finished)-int(ptr.Deref(limit, int32(len(finished)))), 0)]
}
