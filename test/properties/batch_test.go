package properties_test

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// jobSpec returns a Job's spec in flow style, with annotations for its Pods.
func jobSpec(fields, annotations string) string {
	return `{` + fields + `, template: {metadata: {labels: {app: work}, annotations: {` + annotations + `}},
		spec: {restartPolicy: Never, containers: [{name: main, image: work}]}}}`
}

func createJob(c *clustertest.Cluster, fields, annotations string) {
	c.Create(`{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: ` + jobSpec(fields, annotations) + `}`)
}

func jobOutcome(c *clustertest.Cluster) string {
	job := clustertest.Await(c, "work", jobstate.Finished)
	return fmt.Sprintf("%s: %d succeeded, %d failed", jobstate.FinishedCondition(job).Reason, job.Status.Succeeded, job.Status.Failed)
}

func hasNoFinalizer(pod *corev1.Pod) bool { return len(pod.Finalizers) == 0 }

func TestJobCountsExactlyAndExpires(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		createJob(c, `completions: 6, parallelism: 3`, "")
		pods := clustertest.AwaitList(c, "app=work", func(pods []*corev1.Pod) bool {
			return slices.ContainsFunc(pods, podstate.Finished)
		})
		c.Delete(pods[slices.IndexFunc(pods, podstate.Finished)])
		expect(t, "outcome", jobOutcome(c), "CompletionsReached: 6 succeeded, 0 failed")
		clustertest.AwaitCount(c, "app=work", 5, hasNoFinalizer)
		clustertest.Edit(c, "work", func(job *batchv1.Job) { job.Spec.TTLSecondsAfterFinished = new(int32(1)) })
		clustertest.AwaitGone[*batchv1.Job](c, "work")
		clustertest.AwaitCount[*corev1.Pod](c, "app=work", 0)
	})
}

func TestJobGivesEachIndexItsTries(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		createJob(c, `completionMode: Indexed, completions: 3, parallelism: 2, backoffLimitPerIndex: 1`,
			`simulate.setpoint.dev/exit-code: "1"`)
		expect(t, "outcome", jobOutcome(c), "FailedIndexes: 0 succeeded, 6 failed")
		clustertest.AwaitCount(c, "app=work", 6, hasNoFinalizer)
	})
}

func TestJobIsSuspendedResumedAndOrphaned(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		createJob(c, `parallelism: 2, backoffLimit: 0`, `simulate.setpoint.dev/run-for: forever`)
		clustertest.AwaitCount(c, "app=work", 2, podstate.Ready)
		clustertest.Edit(c, "work", func(job *batchv1.Job) { job.Spec.Suspend = new(true) })
		clustertest.AwaitCount[*corev1.Pod](c, "app=work", 0)
		clustertest.Edit(c, "work", func(job *batchv1.Job) { job.Spec.Suspend = new(false) })
		clustertest.AwaitCount(c, "app=work", 2, podstate.Ready)
		job := clustertest.Await(c, "work", func(job *batchv1.Job) bool { return job.Status.Active == 2 })
		expect(t, "failed", job.Status.Failed, 0)
		c.Delete(job, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		clustertest.AwaitCount(c, "app=work", 2, hasNoFinalizer)
	})
}

func TestCronJobRunsEachScheduledTimeOnce(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		uids := map[string]string{}
		clustertest.Always(c, "", func(jobs []*batchv1.Job) error {
			for _, job := range jobs {
				if first, seen := uids[job.Name]; seen && first != string(job.UID) {
					return fmt.Errorf("%s runs twice", job.Name)
				}
				uids[job.Name] = string(job.UID)
			}
			return nil
		})
		c.Create(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick},
			spec: {schedule: "* * * * *", successfulJobsHistoryLimit: 0,
			concurrencyPolicy: Forbid, jobTemplate: {spec: ` + jobSpec(`completions: 1`, "") + `}}}`)
		first := clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool {
			return cj.Status.LastSuccessfulTime != nil
		}).Status.LastSuccessfulTime
		clustertest.Await(c, "tick", func(cj *batchv1.CronJob) bool { return first.Before(cj.Status.LastSuccessfulTime) })
		clustertest.Edit(c, "tick", func(cj *batchv1.CronJob) { cj.Spec.Suspend = new(true) })
		clustertest.AwaitCount[*batchv1.Job](c, "", 0)
		clustertest.AwaitCount[*corev1.Pod](c, "app=work", 0)
	})
}

func TestAReplicaSetTakesOverFromAReplicationController(t *testing.T) {
	const template = `template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}`
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: ReplicationController, metadata: {name: old},
			spec: {replicas: 4, ` + template + `}}`)
		rc := clustertest.Await(c, "old", func(rc *corev1.ReplicationController) bool {
			return rc.Status.AvailableReplicas == 4
		})
		c.Delete(rc, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		clustertest.AwaitGone[*corev1.ReplicationController](c, "old")
		rs := c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: new},
			spec: {replicas: 2, selector: {matchLabels: {app: web}}, ` + template + `}}`)
		adopted := clustertest.AwaitCount(c, "app=web", 2, func(pod *corev1.Pod) bool {
			return metav1.IsControlledBy(pod, rs)
		})
		clustertest.Edit(c, adopted[0].Name, func(pod *corev1.Pod) { pod.Labels["app"] = "debug" })
		clustertest.AwaitCount(c, "app=debug", 1, func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) == 0 })
		clustertest.AwaitCount(c, "app=web", 2, podstate.Ready)
		clustertest.Await(c, "new", func(rs *appsv1.ReplicaSet) bool { return rs.Status.AvailableReplicas == 2 })
	})
}
