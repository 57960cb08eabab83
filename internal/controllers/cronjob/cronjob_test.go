package cronjob_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/cronjob"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// run leaves it to the test to finish Jobs. Virtual time begins on Saturday, 1 January 2000, at 00:00 UTC.
func run(t *testing.T, test func(t *testing.T, c *clustertest.Cluster), also ...string) {
	opts := clustertest.Options{Controllers: append(also, "cronjob")}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		test(t, c)
	})
}

// create makes a CronJob whose Jobs have nothing to do.
func create(c *clustertest.Cluster, spec string) {
	c.Create(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {` + spec + `,
		jobTemplate: {spec: {completions: 0,
		template: {spec: {restartPolicy: Never, containers: [{name: main, image: tick}]}}}}}}`)
	c.Settle()
}

func edit(c *clustertest.Cluster, change func(*batchv1.CronJobSpec)) {
	clustertest.Edit(c, "tick", func(cj *batchv1.CronJob) { change(&cj.Spec) })
	c.Settle()
}

func jobs(c *clustertest.Cluster) []*batchv1.Job { return clustertest.List[*batchv1.Job](c, "") }

// scheduledTimes lists the scheduled times of the Jobs, in a layout of package time.
func scheduledTimes(c *clustertest.Cluster, layout string) string {
	var all []string
	for _, job := range jobs(c) {
		scheduledTime, _ := time.Parse(time.RFC3339, job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
		all = append(all, scheduledTime.Format(layout))
	}
	return strings.Join(all, ", ")
}

// advanceTo goes to a time after the start, which is midnight.
func advanceTo(c *clustertest.Cluster, d time.Duration) {
	c.Advance(time.Until(time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC).Add(d)))
}

func fail(c *clustertest.Cluster, job *batchv1.Job) {
	clustertest.EditStatus(c, job.Name, func(job *batchv1.Job) {
		job.Status.StartTime = &job.CreationTimestamp
		job.Status.Conditions = []batchv1.JobCondition{
			{Type: batchv1.JobFailureTarget, Status: corev1.ConditionTrue},
			{Type: batchv1.JobFailed, Status: corev1.ConditionTrue},
		}
	})
	c.Settle()
}

func hasEvent(c *clustertest.Cluster, reason string) bool {
	return slices.ContainsFunc(c.Events("tick"), func(event string) bool { return strings.HasPrefix(event, reason+":") })
}

func TestAWeekRunsExactlyTheRightJobs(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		var ran, want []string
		seen := map[string]bool{}
		stop := clustertest.Always(c, "", func(all []*batchv1.Job) error {
			for _, job := range all {
				if stamp := job.Annotations[batchv1.CronJobScheduledTimestampAnnotation]; !seen[string(job.UID)] {
					seen[string(job.UID)] = true
					ran = append(ran, stamp+" at "+job.CreationTimestamp.UTC().Format(time.DateTime))
				}
			}
			return nil
		})
		create(c, `schedule: "30 6-16/4 * * 1-5", timeZone: America/New_York, concurrencyPolicy: Forbid`)
		for range 7 {
			c.Advance(24 * time.Hour)
			c.StopControllers()
			c.StartControllers()
		}
		stop()
		for monthDay := 3; monthDay <= 7; monthDay++ {
			for _, hour := range []int{6, 10, 14} {
				want = append(want,
					fmt.Sprintf("2000-01-%02dT%02d:30:00-05:00 at 2000-01-%02[1]d %[3]d:30:00", monthDay, hour, hour+5))
			}
		}
		controllertest.Want(t, "Jobs", strings.Join(ran, "\n"), strings.Join(want, "\n"))
		controllertest.Want(t, "history", scheduledTimes(c, "Mon 15:04"), "Fri 06:30, Fri 10:30, Fri 14:30")
		status := clustertest.Get[*batchv1.CronJob](c, "tick").Status
		controllertest.Want(t, "last success", status.LastSuccessfulTime.UTC().Format(time.DateTime), "2000-01-07 19:30:00")
		controllertest.Want(t, "active", len(status.Active), 0)
	}, "job")
}

func TestHundredsOfMissedStartsMakeOneJobWithinTheDeadline(t *testing.T) {
	for deadline, want := range map[string]string{"null": "08:00", "30": "08:00", "29": ""} {
		run(t, func(t *testing.T, c *clustertest.Cluster) {
			create(c, `schedule: "* * * * *", timeZone: UTC, suspend: true, startingDeadlineSeconds: `+deadline)
			advanceTo(c, 8*time.Hour+30*time.Second)
			edit(c, func(spec *batchv1.CronJobSpec) { spec.Suspend = new(false) })
			controllertest.Want(t, "Jobs with the deadline "+deadline, scheduledTimes(c, "15:04"), want)
			controllertest.Want(t, "has the event MissSchedule", hasEvent(c, "MissSchedule"), want == "")
			advanceTo(c, 8*time.Hour+time.Minute)
			controllertest.Want(t, "Jobs a minute later", scheduledTimes(c, "15:04"),
				strings.TrimPrefix(want+", 08:01", ", "))
		})
	}
}

func TestADateThatNeverComesCostsNothing(t *testing.T) {
	var reconciles atomic.Int64
	counted := cronjob.Controller
	counted.Plan = func(v control.View, cj *batchv1.CronJob) control.Plan[*batchv1.CronJob] {
		reconciles.Add(1)
		return cronjob.Controller.Plan(v, cj)
	}
	opts := clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{counted}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `schedule: "0 0 31 2 *"`)
		c.Advance(time.Hour)
		controllertest.Want(t, "reconciles", reconciles.Load(), 1)
		controllertest.Want(t, "Jobs", len(jobs(c)), 0)
	})
}

func TestAForbiddenStartFollowsTheRunningJobWithinTheDeadline(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `schedule: "*/10 * * * *", timeZone: UTC, concurrencyPolicy: Forbid, startingDeadlineSeconds: 120`)
		advanceTo(c, 31*time.Minute)
		fail(c, jobs(c)[0])
		controllertest.Want(t, "Jobs", scheduledTimes(c, "15:04"), "00:10, 00:30")
		advanceTo(c, 43*time.Minute)
		fail(c, jobs(c)[1])
		controllertest.Want(t, "Jobs, with one failure kept", scheduledTimes(c, "15:04"), "00:30")
	})
}

func TestAReplacementWaitsForTheDelete(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `schedule: "* * * * *", timeZone: UTC, concurrencyPolicy: Replace`)
		allow := lose(c, "delete", "jobs")
		advanceTo(c, 2*time.Minute+time.Second)
		controllertest.Want(t, "Jobs", scheduledTimes(c, "15:04"), "00:01")
		allow()
		c.Advance(10 * time.Second)
		controllertest.Want(t, "Jobs", scheduledTimes(c, "15:04"), "00:02")
		controllertest.Want(t, "has the event MissingJob", hasEvent(c, "MissingJob"), false)
	})
}

func lose(c *clustertest.Cluster, verb, resource string) (stop func()) {
	return c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is(verb, resource) {
			return nil, faults.ErrLost
		}
		return r.Send()
	})
}

func TestAScheduledTimeRunsOnceThoughItsJobIsGoneBeforeAnyReconcileSeesIt(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `schedule: "* * * * *", timeZone: UTC`)
		var creates atomic.Int64
		c.Intercept(func(r faults.Request) (*http.Response, error) {
			response, err := r.Send()
			if r.Is("create", "jobs") && creates.Add(1) == 1 {
				c.Delete(jobs(c)[0], metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
			}
			return response, err
		})
		allow := lose(c, "update", "cronjobs/status")
		advanceTo(c, 65*time.Second)
		allow()
		advanceTo(c, 90*time.Second)
		controllertest.Want(t, "creates", creates.Load(), 1)
		controllertest.Want(t, "last schedule",
			clustertest.Get[*batchv1.CronJob](c, "tick").Status.LastScheduleTime.UTC().Minute(), 1)
	})
}

func TestHistoryIsKeptUntilTheStatusHasIt(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `schedule: "* * * * *", timeZone: UTC, successfulJobsHistoryLimit: 0`)
		creates, allow := c.CountWrites("create", "jobs"), lose(c, "update", "cronjobs/status")
		advanceTo(c, 65*time.Second)
		controllertest.Want(t, "Jobs", scheduledTimes(c, "15:04"), "00:01")
		c.StopControllers()
		allow()
		c.StartControllers()
		c.Settle()
		controllertest.Want(t, "Jobs", len(jobs(c)), 0)
		controllertest.Want(t, "creates", creates(), 1)
	}, "job")
}

func TestAnUnrelatedJobWithTheSameNameBlocksOnlyOneRun(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `schedule: "* * * * *", concurrencyPolicy: Replace`)
		c.Create(fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: tick-%d},
			spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: other}]}}}}`,
			time.Now().Unix()/60+1))
		advanceTo(c, 2*time.Minute)
		controllertest.Want(t, "has the event FailedCreate", hasEvent(c, "FailedCreate"), true)
		controllertest.Want(t, "Jobs", len(jobs(c)), 2)
		controllertest.Want(t, "active", clustertest.Get[*batchv1.CronJob](c, "tick").Status.Active[0].Name, jobs(c)[1].Name)
	})
}
