package batch

import (
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var jobColumns = []registry.Column[*batchv1.Job]{
	registry.Text("Status", "Where the Job is in its life.", jobPhase),
	registry.Text("Completions", "How many of the needed Pods have succeeded.", jobProgress),
	registry.Text("Duration", "How long it has run.", jobDuration),
	registry.Age[*batchv1.Job](),
	podspec.ContainersColumn(jobPodSpec),
	podspec.ImagesColumn(jobPodSpec),
	registry.Text("Selector", "Which Pods belong to it.", func(job *batchv1.Job) string {
		return metav1.FormatLabelSelector(job.Spec.Selector)
	}).Wide(),
}

func jobPodSpec(job *batchv1.Job) *corev1.PodSpec { return &job.Spec.Template.Spec }

func jobPhase(job *batchv1.Job) string {
	if job.DeletionTimestamp != nil && !finished(job) {
		return "Terminating"
	}
	for _, condition := range []batchv1.JobConditionType{
		batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet,
	} {
		if is(job, condition) {
			return string(condition)
		}
	}
	return "Running"
}

func jobProgress(job *batchv1.Job) string {
	switch spec := &job.Spec; {
	case spec.Completions != nil:
		return fmt.Sprintf("%d/%d", job.Status.Succeeded, *spec.Completions)
	case *spec.Parallelism > 1:
		return fmt.Sprintf("%d/1 of %d", job.Status.Succeeded, *spec.Parallelism)
	default:
		return fmt.Sprintf("%d/1", job.Status.Succeeded)
	}
}

func jobDuration(job *batchv1.Job) string {
	switch start, end := job.Status.StartTime, job.Status.CompletionTime; {
	case start == nil:
		return ""
	case end == nil:
		return registry.Since(start.Time)
	default:
		return duration.HumanDuration(end.Sub(start.Time))
	}
}
