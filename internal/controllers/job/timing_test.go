package job_test

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// thisSecond is now, as an object would store it.
func thisSecond() time.Time { return time.Now().Truncate(time.Second) }

// expectChangeAt fails unless observe goes from one answer to the other at exactly the given time.
func expectChangeAt[T comparable](t *testing.T, c *clustertest.Cluster, at time.Time, observe func() T, before, after T) {
	t.Helper()
	c.Advance(time.Until(at) - time.Millisecond)
	controllertest.Want(t, "just before", observe(), before)
	c.Advance(time.Millisecond)
	controllertest.Want(t, "on time", observe(), after)
}

func TestBackOffDoublesSurvivesARestartAndEndsWithASuccess(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		running := func() int { return len(active(c)) }
		create(c, `completions: 2, backoffLimit: 20`)
		for i, delay := range []time.Duration{10, 20, 40, 80, 160, 320, 600, 600} {
			failed := thisSecond()
			exit(c, 1, active(c)...)
			if i%2 == 1 {
				restart(c)
			}
			expectChangeAt(t, c, failed.Add(delay*time.Second), running, 0, 1)
		}
		exit(c, 0, active(c)...)
		failed := thisSecond()
		exit(c, 1, active(c)...)
		expectChangeAt(t, c, failed.Add(10*time.Second), running, 0, 1)
		controllertest.Want(t, "status", summary(c), "1 active, 1 succeeded, 9 failed")
	})
}

func TestBackOffOutlivesTheFailedPod(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completions: 1`)
		c.Advance(time.Minute)
		c.Delete(active(c)[0])
		expectChangeAt(t, c, thisSecond().Add(10*time.Second), func() int { return len(pods(c)) }, 0, 1)
		controllertest.Want(t, "status", summary(c), "1 active, 0 succeeded, 1 failed")
	})
}

func TestEachIndexHasItsOwnBackOffWhichItsPodsCarry(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		indexes := func() string { return activeIndexes(c) }
		create(c, `completionMode: Indexed, completions: 3, parallelism: 2, backoffLimitPerIndex: 1,
			podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: In, values: [7]}}]}`)
		first, failed := active(c), thisSecond()
		exit(c, 1, first[0])
		exit(c, 0, first[1])
		c.Delete(first[0])
		restart(c)
		expectChangeAt(t, c, failed.Add(10*time.Second), indexes, "2", "0 2")

		failed = thisSecond()
		exit(c, 7, active(c)[0])
		expectChangeAt(t, c, failed.Add(20*time.Second), indexes, "2", "0 2")
		third := active(c)[0]
		controllertest.Want(t, "counted", third.Annotations[batchv1.JobIndexFailureCountAnnotation], "1")
		controllertest.Want(t, "ignored", third.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation], "1")

		exit(c, 1, third)
		controllertest.Want(t, "failed indexes", *work(c).Status.FailedIndexes, "0")
		controllertest.Want(t, "status", summary(c), "1 active, 1 succeeded, 2 failed")
	})
}

func TestTheDeadlineCountsFromTheLastResumption(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `activeDeadlineSeconds: 60`)
		c.Advance(50 * time.Second)
		edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(true) })
		exit(c, 143, pods(c)...)
		c.Advance(5 * time.Minute)
		controllertest.Want(t, "status", summary(c), "0 active, 0 succeeded, 0 failed, Suspended")

		resumed := thisSecond()
		edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(false) })
		restart(c)
		expectChangeAt(t, c, resumed.Add(time.Minute), func() string { return summary(c) },
			"1 active, 0 succeeded, 0 failed", "0 active, 0 succeeded, 1 failed, FailureTarget, Failed")
	})
}

func TestWorkSeenAfterTheDeadlineCountsByWhenItEnded(t *testing.T) {
	for ended, want := range map[time.Duration]string{
		59 * time.Second: "0 active, 1 succeeded, 0 failed, SuccessCriteriaMet, Complete",
		61 * time.Second: "0 active, 1 succeeded, 0 failed, FailureTarget, Failed",
	} {
		run(t, func(t *testing.T, c *clustertest.Cluster) {
			create(c, `activeDeadlineSeconds: 60`)
			c.StopControllers()
			c.Advance(time.Until(work(c).Status.StartTime.Add(ended)))
			exit(c, 0, active(c)...)
			c.Advance(time.Minute)
			restart(c)
			controllertest.Want(t, "status", summary(c), want)
		})
	}
}

func TestAFinishedJobExpiresAtItsLatestTTL(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `ttlSecondsAfterFinished: 30`)
		c.Advance(time.Minute)
		exit(c, 0, active(c)...)
		edit(c, func(spec *batchv1.JobSpec) { spec.TTLSecondsAfterFinished = new(int32(90)) })
		restart(c)
		untouched := func() bool {
			job, found := clustertest.Find[*batchv1.Job](c, "work")
			return found && job.DeletionTimestamp == nil
		}
		expectChangeAt(t, c, work(c).Status.CompletionTime.Add(90*time.Second), untouched, true, false)
		c.Settle()
		controllertest.Want(t, "Pods", len(pods(c)), 0)
	})
}

func TestATTLThatWasJustRaisedHolds(t *testing.T) {
	runWith(t, clustertest.ClientGo, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completions: 0, ttlSecondsAfterFinished: 30`)
		defer c.Lag("jobs")()
		edit(c, func(spec *batchv1.JobSpec) { spec.TTLSecondsAfterFinished = new(int32(3600)) })
		c.Advance(time.Minute)
		controllertest.Want(t, "deleted", work(c).DeletionTimestamp, nil)
	})
}

func TestSuspendingClearsTheStartTimeWhereTheVersionDoes(t *testing.T) {
	for version, cleared := range map[string]bool{"1.35": false, "1.36": true} {
		opts := alone
		opts.Features = features.MustNew(version)
		clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
			c.ForbidBadWrites()
			create(c, `parallelism: 2`)
			edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(true) })
			controllertest.Want(t, version+": the start time is cleared", work(c).Status.StartTime == nil, cleared)
			edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(false) })
			controllertest.Want(t, version+": it has started again", work(c).Status.StartTime != nil, true)
		})
	}
}
