package batch

import (
	"cmp"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // so that a time zone is known on a machine without a database of them

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

// maxCronJobName leaves room in a label value for the 11 characters that each Job's name adds.
const maxCronJobName = 52

var cronJobs = &registry.Kind[*batchv1.CronJob]{
	Resource:   "cronjobs",
	ShortNames: []string{"cj"},
	Categories: []string{"all"},
	Default:    defaultCronJob,
	DefaultGated: func(cj *batchv1.CronJob, set features.Set) {
		podspec.DefaultGated(cronJobPodSpec(cj), set)
		if set.Enabled(features.CronJobConditionDefault) {
			defaultFailurePolicy(&cj.Spec.JobTemplate.Spec)
		}
	},
	Drop: func(at check.Field, cj *batchv1.CronJob) {
		dropFromSpec(at.Child("spec", "jobTemplate", "spec"), &cj.Spec.JobTemplate.Spec)
	},
	Generation: func(cj, old *batchv1.CronJob) bool { return !equality.Semantic.DeepEqual(cj.Spec, old.Spec) },
	Validate:   check.Rules(validateCronJob),
	Warn: func(cj *batchv1.CronJob, set features.Set) []string {
		return append(podspec.NameWarnings(cj),
			specWarnings(field.NewPath("spec", "jobTemplate", "spec"), &cj.Spec.JobTemplate.Spec, set)...)
	},
	Columns: []registry.Column[*batchv1.CronJob]{
		registry.Text("Schedule", "When it runs, in cron's format.",
			func(cj *batchv1.CronJob) string { return cj.Spec.Schedule }),
		registry.Text("Timezone", "The time zone of the schedule.", func(cj *batchv1.CronJob) string {
			return ptr.Deref(cj.Spec.TimeZone, "<none>")
		}),
		registry.Text("Suspend", "Whether new runs are held back.", func(cj *batchv1.CronJob) string {
			if *cj.Spec.Suspend {
				return "True"
			}
			return "False"
		}).Typed("boolean"),
		registry.Number("Active", "How many of its Jobs are running.", func(cj *batchv1.CronJob) int {
			return len(cj.Status.Active)
		}),
		registry.Text("Last Schedule", "The time since the last run was due.", func(cj *batchv1.CronJob) string {
			if last := cj.Status.LastScheduleTime; last != nil {
				return registry.Since(last.Time)
			}
			return "<none>"
		}),
		registry.Age[*batchv1.CronJob](),
		podspec.ContainersColumn(cronJobPodSpec),
		podspec.ImagesColumn(cronJobPodSpec),
		registry.Text("Selector", "Which Pods belong to its Jobs.", func(cj *batchv1.CronJob) string {
			return metav1.FormatLabelSelector(cj.Spec.JobTemplate.Spec.Selector)
		}).Wide(),
	},
	Status: &registry.Status[*batchv1.CronJob]{},
}

func cronJobPodSpec(cj *batchv1.CronJob) *corev1.PodSpec {
	return &cj.Spec.JobTemplate.Spec.Template.Spec
}

func defaultCronJob(cj *batchv1.CronJob) {
	spec := &cj.Spec
	poddefaults.Spec(cronJobPodSpec(cj))
	spec.ConcurrencyPolicy = cmp.Or(spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.SuccessfulJobsHistoryLimit = cmp.Or(spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	spec.FailedJobsHistoryLimit = cmp.Or(spec.FailedJobsHistoryLimit, new(int32(1)))
}

func validateCronJob(at check.Field, cj *batchv1.CronJob) {
	at.Child("metadata", "name").Is(cj.Name, check.MaxLength(maxCronJobName))
	at, spec := at.Child("spec"), &cj.Spec
	at.Child("schedule").Need(spec.Schedule, cronSchedule)
	if spec.TimeZone != nil {
		at.Child("timeZone").Is(*spec.TimeZone, timeZone)
	}
	check.MinIfSet(at.Child("startingDeadlineSeconds"), spec.StartingDeadlineSeconds, 0)
	check.MinIfSet(at.Child("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit, 0)
	check.MinIfSet(at.Child("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit, 0)
	check.OneOf(at.Child("concurrencyPolicy"), spec.ConcurrencyPolicy,
		batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)

	at, job := at.Child("jobTemplate", "spec"), &spec.JobTemplate.Spec
	validateSpec(at, job)
	at.Child("selector").Must(job.Selector == nil, job.Selector, "`selector` will be auto-generated")
	if ptr.Deref(job.ManualSelector, false) {
		at.Add(field.NotSupported(at.Child("manualSelector").Path, true, []string{"nil", "false"}))
	}
}

func cronSchedule(text string) []string {
	// First, because the parser panics on a time zone with nothing after it.
	if strings.Contains(text, "TZ") {
		return []string{"cannot use TZ or CRON_TZ in schedule, use timeZone field instead"}
	}
	if _, err := cron.ParseStandard(text); err != nil {
		return []string{err.Error()}
	}
	return nil
}

var zoneName = regexp.MustCompile(`^[\w+][\w.+-]{0,13}(/[\w+][\w.+-]{0,13})*$`)

func timeZone(name string) []string {
	if !zoneName.MatchString(name) || strings.EqualFold(name, "Local") {
		return []string{"must be the name of a time zone in the IANA database, such as Europe/Paris"}
	}
	if _, err := time.LoadLocation(name); err != nil {
		return []string{"unknown time zone " + name}
	}
	return nil
}
