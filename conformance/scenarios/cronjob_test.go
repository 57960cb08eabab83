package scenarios_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const cronJobs = "app=tick"

// tickCronJob returns a CronJob "tick" that is due every minute, with more of its spec in flow style.
func tickCronJob(spec, runFor string) string {
	return `{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {schedule: "* * * * *", ` + spec + `,
		jobTemplate: {metadata: {labels: {app: tick}, annotations: {note: kept}}, spec: {template: {
			metadata: {annotations: {simulate.setpoint.dev/run-for: ` + runFor + `}},
			spec: {restartPolicy: Never, containers: [{name: main, image: tick}]}}}}}}`
}

// backdateCronJob makes the latest slot due at once, which spares a scenario up to a minute.
func backdateCronJob(c *clustertest.API, by time.Duration) {
	clustertest.EditStatus(c, "tick", func(cj *batchv1.CronJob) {
		cj.Status.LastScheduleTime = new(metav1.NewTime(time.Now().Add(-by)))
	})
}

// startCronJob returns a new CronJob's first Job. The second is due within a minute.
func startCronJob(c *clustertest.API, spec, runFor string) *batchv1.Job {
	c.Create(tickCronJob(spec, runFor))
	backdateCronJob(c, time.Minute)
	return clustertest.AwaitList(c, cronJobs, func(jobs []*batchv1.Job) bool { return len(jobs) > 0 })[0]
}

func TestCronJobRunsJobsSideBySide(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		first := startCronJob(c, `timeZone: Asia/Kathmandu`, "forever")
		cj := clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool { return len(cj.Status.Active) == 2 })
		stamp := first.Annotations[batchv1.CronJobScheduledTimestampAnnotation]
		slot, err := time.Parse(time.RFC3339, stamp)
		must(t, err)
		expect(t, stamp+" is in the zone", strings.HasSuffix(stamp, ":00+05:45"), true)
		expect(t, "name", first.Name, fmt.Sprintf("tick-%d", slot.Unix()/60))
		expect(t, "annotation", first.Annotations["note"], "kept")
		expect(t, "controlled", metav1.IsControlledBy(first, cj), true)
		expect(t, "last schedule", cj.Status.LastScheduleTime.Sub(slot), time.Minute)
		active := cj.Status.Active[0]
		expect(t, "active", active.APIVersion+" "+active.Kind+" "+active.Name, "batch/v1 Job "+first.Name)
		created := c.AwaitEvent("tick", "SuccessfulCreate")
		expect(t, "event", created.Source.Component+": "+created.Message, "cronjob-controller: Created job "+first.Name)
	})
}

func TestCronJobForbidsASecondJob(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		first := startCronJob(c, `concurrencyPolicy: Forbid`, "forever")
		expect(t, "event", c.AwaitEvent("tick", "JobAlreadyActive").Message,
			"Not starting job because prior execution is running and concurrency policy is Forbid")
		expect(t, "Jobs", len(clustertest.List[*batchv1.Job](c, cronJobs)), 1)
		c.Delete(first, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		expect(t, "event", c.AwaitEvent("tick", "MissingJob").Message, "Active job went missing: "+first.Name)
		clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool {
			return len(cj.Status.Active) == 1 && cj.Status.Active[0].UID != first.UID
		})
	})
}

func TestCronJobReplacesARunningJob(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		first := startCronJob(c, `concurrencyPolicy: Replace`, "forever")
		clustertest.AwaitCount(c, cronJobs, 1, func(job *batchv1.Job) bool { return job.UID != first.UID })
		clustertest.AwaitCount[*corev1.Pod](c, batchv1.JobNameLabel+"="+first.Name, 0)
		expect(t, "event", c.AwaitEvent("tick", "SuccessfulDelete").Message, "Deleted job "+first.Name)
	})
}

func TestCronJobCatchesUpOnceAfterASuspension(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(tickCronJob(`suspend: true`, "forever"))
		backdateCronJob(c, 10*time.Hour)
		clustertest.Holds(c, cronJobs, 3*time.Second, func(jobs []*batchv1.Job) bool { return len(jobs) == 0 })
		resumed := time.Now()
		clustertest.Edit(c, "tick", func(cj *batchv1.CronJob) { cj.Spec.Suspend = new(false) })
		cj := clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool { return len(cj.Status.Active) > 0 })
		expect(t, "only the latest slot ran", resumed.Sub(cj.Status.LastScheduleTime.Time) < time.Minute, true)
	})
}

func TestCronJobTrimsItsHistory(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		first := startCronJob(c, `successfulJobsHistoryLimit: 1`, "2s")
		expect(t, "event", c.AwaitEvent("tick", "SawCompletedJob").Message,
			"Saw completed job: "+first.Name+", condition: Complete")
		second := clustertest.AwaitCount(c, cronJobs, 1, jobstate.Finished, func(job *batchv1.Job) bool {
			return job.UID != first.UID
		})[0]
		clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool {
			return len(cj.Status.Active) == 0 && cj.Status.LastSuccessfulTime.Equal(second.Status.CompletionTime)
		})
	})
}

func TestCronJobKeepsAManualJobOnlyAsHistory(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		cj := c.Create(tickCronJob(`suspend: true, successfulJobsHistoryLimit: 0`, "2s"))
		clustertest.Always(c, "", func(all []*batchv1.CronJob) error {
			if len(all) == 1 && len(all[0].Status.Active) > 0 {
				return fmt.Errorf("%s is listed as active", all[0].Status.Active[0].Name)
			}
			return nil
		})
		c.Create(strings.Replace(workJob(`completions: 1`), "{name: work}",
			`{name: work, annotations: {cronjob.kubernetes.io/instantiate: manual},
			ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: tick,
			controller: true, uid: `+string(cj.GetUID())+`}]}`, 1))
		clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool { return cj.Status.LastSuccessfulTime != nil })
		clustertest.AwaitGone[*batchv1.Job](c, "work")
	})
}
