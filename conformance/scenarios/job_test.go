package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	jobPods       = "app=work"
	jobIndexLabel = batchv1.JobCompletionIndexAnnotation
)

// workJob returns a Job "work", with more of its spec in flow style. Its Pods behave as each "name: value" says.
func workJob(spec string, behaviours ...string) string {
	var annotations []string
	for _, behaviour := range behaviours {
		annotations = append(annotations, "simulate.setpoint.dev/"+behaviour)
	}
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: {` + spec + `, template: {
		metadata: {labels: {app: work}, annotations: {` + strings.Join(annotations, ", ") + `}},
		spec: {restartPolicy: Never, containers: [{name: main, image: work}]}}}}`
}

// exitJobPod ends a running Pod with a code.
func exitJobPod(c *clustertest.API, pod *corev1.Pod, code int) {
	clustertest.Edit(c, pod.Name, func(pod *corev1.Pod) {
		pod.Annotations["simulate.setpoint.dev/run-for"], pod.Annotations["simulate.setpoint.dev/exit-code"] = "0s",
			fmt.Sprint(code)
	})
}

// awaitJobPods returns the ready Pods once there are so many, of one index if that is given.
func awaitJobPods(c *clustertest.API, count int, index ...int) []*corev1.Pod {
	selector := jobPods
	for _, i := range index {
		selector += fmt.Sprintf(",%s=%d", jobIndexLabel, i)
	}
	ready := func(pods []*corev1.Pod) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			return !isReady(pod) || pod.Annotations["simulate.setpoint.dev/run-for"] == "0s"
		})
	}
	return ready(clustertest.AwaitList(c, selector, func(pods []*corev1.Pod) bool { return len(ready(pods)) == count }))
}

// awaitJobEnd checks what holds for every finished Job, and its last two conditions.
func awaitJobEnd(t *testing.T, c *clustertest.API, end batchv1.JobConditionType, reason, message string) batchv1.JobStatus {
	t.Helper()
	status := clustertest.Await(c, "work", jobstate.Finished).Status
	interim := map[batchv1.JobConditionType]batchv1.JobConditionType{
		batchv1.JobComplete: batchv1.JobSuccessCriteriaMet, batchv1.JobFailed: batchv1.JobFailureTarget,
	}[end]
	for i, kind := range []batchv1.JobConditionType{interim, end} {
		got := status.Conditions[len(status.Conditions)-2+i]
		expect(t, "condition", fmt.Sprintf("%s %s: %s", got.Type, got.Reason, got.Message),
			fmt.Sprintf("%s %s: %s", kind, reason, message))
	}
	expect(t, "active, ready and terminating", [3]int32{status.Active, *status.Ready, *status.Terminating}, [3]int32{})
	expect(t, "has a completion time", status.CompletionTime != nil, end == batchv1.JobComplete)
	clustertest.AwaitList(c, jobPods, func(pods []*corev1.Pod) bool { return !slices.ContainsFunc(pods, jobTracks) })
	return status
}

func awaitJobCompletions(t *testing.T, c *clustertest.API) batchv1.JobStatus {
	t.Helper()
	return awaitJobEnd(t, c, batchv1.JobComplete, "CompletionsReached", "Reached expected number of succeeded pods")
}

func awaitJobBackoffLimit(t *testing.T, c *clustertest.API) batchv1.JobStatus {
	t.Helper()
	return awaitJobEnd(t, c, batchv1.JobFailed, "BackoffLimitExceeded", "Job has reached the specified backoff limit")
}

func jobTracks(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

func expectJobCounts(t *testing.T, status batchv1.JobStatus, succeeded, failed int32) {
	t.Helper()
	expect(t, "succeeded and failed", [2]int32{status.Succeeded, status.Failed}, [2]int32{succeeded, failed})
}

func TestJobRunsToCompletion(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		clustertest.Always(c, jobPods, func(pods []*corev1.Pod) error {
			if running := slices.DeleteFunc(slices.Clone(pods), podstate.Finished); len(running) > 2 {
				return fmt.Errorf("%d Pods run at once", len(running))
			}
			return nil
		})
		c.Create(workJob(`completions: 5, parallelism: 2`))
		expectJobCounts(t, awaitJobCompletions(t, c), 5, 0)
		clustertest.AwaitCount(c, jobPods, 5, podstate.Finished)
		expect(t, "event", c.AwaitEvent("work", "Completed").Message, "Job completed")
		expect(t, "event source", c.AwaitEvent("work", "SuccessfulCreate").Source.Component, "job-controller")
	})
}

func TestJobEndsAWorkQueueWithItsLastWorker(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`parallelism: 3`, "run-for: forever"))
		workers := awaitJobPods(c, 3)
		clustertest.Await(c, "work", func(job *batchv1.Job) bool { return job.Status.Active == 3 && *job.Status.Ready == 3 })
		exitJobPod(c, workers[0], 0)
		clustertest.Await(c, "work", func(job *batchv1.Job) bool {
			return job.Status.Succeeded == 1 && len(job.Status.Conditions) == 0
		})
		exitJobPod(c, workers[1], 1)
		exitJobPod(c, workers[2], 0)
		expectJobCounts(t, awaitJobCompletions(t, c), 2, 1)
		clustertest.AwaitCount[*corev1.Pod](c, jobPods, 3)
	})
}

func TestJobTellsEachPodItsIndex(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`completionMode: Indexed, completions: 4, parallelism: 2`))
		expect(t, "completed", awaitJobCompletions(t, c).CompletedIndexes, "0-3")
		for i, pod := range clustertest.AwaitCount[*corev1.Pod](c, jobPods, 4) {
			index, variable := fmt.Sprint(i), pod.Spec.Containers[0].Env[0]
			expect(t, "name", pod.GenerateName, "work-"+index+"-")
			expect(t, "host name", pod.Spec.Hostname, "work-"+index)
			expect(t, "annotation and label", [2]string{pod.Annotations[jobIndexLabel], pod.Labels[jobIndexLabel]},
				[2]string{index, index})
			expect(t, "variable", variable.Name+"="+variable.ValueFrom.FieldRef.FieldPath,
				"JOB_COMPLETION_INDEX=metadata.labels['"+jobIndexLabel+"']")
		}
	})
}

func TestJobScalesItsIndexes(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		resize := func(n int32, completed string) {
			clustertest.Edit(c, "work", func(job *batchv1.Job) { job.Spec.Completions, job.Spec.Parallelism = &n, &n })
			clustertest.Await(c, "work", func(job *batchv1.Job) bool { return job.Status.CompletedIndexes == completed })
		}
		c.Create(workJob(`completionMode: Indexed, completions: 2, parallelism: 2`, "run-for: forever"))
		exitJobPod(c, awaitJobPods(c, 1, 1)[0], 0)
		resize(4, "1")
		exitJobPod(c, awaitJobPods(c, 1, 2)[0], 0)
		resize(4, "1,2")
		resize(2, "1")
		exitJobPod(c, awaitJobPods(c, 1)[0], 0)
		expectJobCounts(t, awaitJobCompletions(t, c), 2, 0)
	})
}

func TestJobBacksOffAndGivesUp(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`backoffLimit: 1`, `exit-code: "1"`))
		expectJobCounts(t, awaitJobBackoffLimit(t, c), 0, 2)
		pods := clustertest.AwaitCount[*corev1.Pod](c, jobPods, 2)
		expect(t, "the retry waited",
			pods[0].CreationTimestamp.Sub(pods[1].CreationTimestamp.Time).Abs() >= 10*time.Second, true)
		expect(t, "event", c.AwaitEvent("work", "BackoffLimitExceeded").Type, corev1.EventTypeWarning)
	})
}

func TestJobCountsRestartsWithinAPod(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(strings.Replace(workJob(`backoffLimit: 1`, `exit-code: "1"`), "Never", "OnFailure", 1))
		expectJobCounts(t, awaitJobBackoffLimit(t, c), 0, 1)
		clustertest.AwaitCount[*corev1.Pod](c, jobPods, 0)
	})
}

func TestJobCompletesAfterARestartWithinAPod(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(strings.Replace(workJob(`completions: 1`, `exit-code: "1"`), "Never", "OnFailure", 1))
		pod := clustertest.AwaitCount(c, jobPods, 1, func(pod *corev1.Pod) bool {
			return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0
		})[0]
		exitJobPod(c, pod, 0)
		expectJobCounts(t, awaitJobCompletions(t, c), 1, 0)
	})
}

func TestJobRetriesEachIndexOnItsOwn(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`completionMode: Indexed, completions: 3, parallelism: 3, backoffLimitPerIndex: 1,
			podFailurePolicy: {rules: [{action: FailIndex, onExitCodes: {operator: In, values: [42]}}]}`, "run-for: forever"))
		for index, code := range []int{1, 0, 42} {
			exitJobPod(c, awaitJobPods(c, 1, index)[0], code)
		}
		retry := awaitJobPods(c, 1, 0)[0]
		expect(t, "earlier failures", retry.Annotations[batchv1.JobIndexFailureCountAnnotation], "1")
		exitJobPod(c, retry, 1)
		status := awaitJobEnd(t, c, batchv1.JobFailed, "FailedIndexes", "Job has failed indexes")
		expect(t, "indexes", status.CompletedIndexes+" and "+*status.FailedIndexes, "1 and 0,2")
		expectJobCounts(t, status, 1, 3)
	})
}

func TestJobStopsAtTooManyFailedIndexes(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(
			`completionMode: Indexed, completions: 3, parallelism: 2, backoffLimitPerIndex: 0, maxFailedIndexes: 0`,
			"run-for: forever"))
		exitJobPod(c, awaitJobPods(c, 2)[0], 1)
		status := awaitJobEnd(t, c, batchv1.JobFailed, "MaxFailedIndexesExceeded",
			"Job has exceeded the specified maximal number of failed indexes")
		expect(t, "failed indexes", *status.FailedIndexes, "0")
		expectJobCounts(t, status, 0, 2)
	})
}

func TestJobFailsOnAnExitCode(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`completions: 2, parallelism: 2, podFailurePolicy: {rules: [
			{action: Ignore, onExitCodes: {operator: In, values: [1]}},
			{action: FailJob, onExitCodes: {containerName: main, operator: NotIn, values: [2]}}]}`, "run-for: forever"))
		culprit := awaitJobPods(c, 2)[0]
		exitJobPod(c, culprit, 42)
		expectJobCounts(t, awaitJobEnd(t, c, batchv1.JobFailed, "PodFailurePolicy",
			"Container main for pod "+c.Namespace+"/"+culprit.Name+
				" failed with exit code 42 matching FailJob rule at index 1"), 0, 2)
	})
}

func evictJobPod(t *testing.T, c *clustertest.API) *corev1.Pod {
	pod := awaitJobPods(c, 1)[0]
	must(t, c.Client.CoreV1().Pods(c.Namespace).EvictV1(t.Context(),
		&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}))
	clustertest.AwaitGone[*corev1.Pod](c, pod.Name)
	return pod
}

func TestJobIgnoresADisruption(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(
			`backoffLimit: 0, podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}`,
			"run-for: forever"))
		evictJobPod(t, c)
		exitJobPod(c, awaitJobPods(c, 1)[0], 0)
		expectJobCounts(t, awaitJobCompletions(t, c), 1, 0)
	})
}

func TestJobFailsOnAPodCondition(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`podFailurePolicy: {rules: [{action: FailJob, onPodConditions: [{type: DisruptionTarget}]}]}`,
			"run-for: forever"))
		culprit := evictJobPod(t, c)
		awaitJobEnd(t, c, batchv1.JobFailed, "PodFailurePolicy",
			"Pod "+c.Namespace+"/"+culprit.Name+" has condition DisruptionTarget matching FailJob rule at index 0")
	})
}

func TestJobSucceedsByPolicyOnceTheRestHaveStopped(t *testing.T) {
	for name, rule := range map[string]string{"indexes": `succeededIndexes: "1"`, "count": `succeededCount: 1`} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, c *clustertest.API) {
				c.Create(workJob(`completionMode: Indexed, completions: 3, parallelism: 3,
					successPolicy: {rules: [{succeededCount: 3}, {`+rule+`}]}`, "run-for: forever", "stop-delay: 8s"))
				exitJobPod(c, awaitJobPods(c, 3)[1], 0)
				clustertest.Await(c, "work", func(job *batchv1.Job) bool {
					return len(job.Status.Conditions) == 1 && *job.Status.Terminating == 2
				})
				expectJobCounts(t, awaitJobEnd(t, c, batchv1.JobComplete, "SuccessPolicy", "Matched rules at index 1"), 1, 0)
			})
		})
	}
}

func TestJobReplacesATerminatingPodAsItsPolicySays(t *testing.T) {
	for policy, overlap := range map[string]bool{"TerminatingOrFailed": true, "Failed": false} {
		t.Run(policy, func(t *testing.T) {
			scenario(t, func(t *testing.T, c *clustertest.API) {
				c.Create(workJob(`podReplacementPolicy: `+policy, "run-for: forever", "stop-delay: 20s"))
				first := awaitJobPods(c, 1)[0]
				c.Delete(first)
				clustertest.Await(c, "work", func(job *batchv1.Job) bool {
					return job.Status.Active == 0 && *job.Status.Terminating == 1
				})
				job := clustertest.Await(c, "work", func(job *batchv1.Job) bool {
					return job.Status.Active == 1 && job.Status.Failed == 1
				})
				expect(t, "the two overlap", *job.Status.Terminating == 1, overlap)
			})
		})
	}
}

func TestJobFailsAtItsDeadline(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`completions: 2, parallelism: 2, activeDeadlineSeconds: 8`, "run-for: forever"))
		expectJobCounts(t, awaitJobEnd(t, c, batchv1.JobFailed, "DeadlineExceeded",
			"Job was active longer than specified deadline"), 0, 2)
		clustertest.AwaitCount[*corev1.Pod](c, jobPods, 0)
	})
}

func TestJobSuspendsAndResumes(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		suspend := func(suspended bool, condition string) *batchv1.Job {
			clustertest.Edit(c, "work", func(job *batchv1.Job) { job.Spec.Suspend = &suspended })
			return clustertest.Await(c, "work", func(job *batchv1.Job) bool {
				return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
					return fmt.Sprintf("%s=%s %s: %s", c.Type, c.Status, c.Reason, c.Message) == condition
				})
			})
		}
		const suspended, resumed = "Suspended=True JobSuspended: Job suspended", "Suspended=False JobResumed: Job resumed"
		c.Create(workJob(`suspend: true, backoffLimit: 0`, "run-for: forever"))
		expect(t, "start time", suspend(true, suspended).Status.StartTime, nil)
		firstStart := suspend(false, resumed).Status.StartTime
		awaitJobPods(c, 1)
		suspend(true, suspended)
		clustertest.AwaitCount[*corev1.Pod](c, jobPods, 0)
		clustertest.Holds(c, jobPods, 2*time.Second, func(pods []*corev1.Pod) bool { return len(pods) == 0 })
		expect(t, "starts anew", firstStart.Before(suspend(false, resumed).Status.StartTime), true)
		exitJobPod(c, awaitJobPods(c, 1)[0], 0)
		expectJobCounts(t, awaitJobCompletions(t, c), 1, 0)
		c.AwaitEvent("work", "Suspended")
		c.AwaitEvent("work", "Resumed")
	})
}

func TestJobIsLeftToItsManager(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(workJob(`managedBy: example.com/queue`))
		clustertest.Holds(c, "", 4*time.Second, func(jobs []*batchv1.Job) bool { return jobs[0].Status.StartTime == nil })
		clustertest.AwaitCount[*corev1.Pod](c, jobPods, 0)
	})
}

func TestJobAdoptsAndReleases(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		job := c.Create(workJob(`completions: 1`, "run-for: forever"))
		name := awaitJobPods(c, 1)[0].Name
		clustertest.Edit(c, name, func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		clustertest.Await(c, name, func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, job) })
		clustertest.Edit(c, name, func(pod *corev1.Pod) { pod.Labels = nil })
		clustertest.Await(c, name, func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) == 0 && !jobTracks(pod) })
		awaitJobPods(c, 1)
	})
}

func TestJobLetsItsPodsGoWhenItIsDeleted(t *testing.T) {
	for policy, left := range map[metav1.DeletionPropagation]int{"Orphan": 2, "Background": 0, "Foreground": 0} {
		t.Run(string(policy), func(t *testing.T) {
			scenario(t, func(_ *testing.T, c *clustertest.API) {
				job := c.Create(workJob(`parallelism: 2`, "run-for: forever"))
				awaitJobPods(c, 2)
				c.Delete(job, metav1.DeleteOptions{PropagationPolicy: &policy})
				clustertest.AwaitGone[*batchv1.Job](c, "work")
				clustertest.AwaitCount(c, jobPods, left, func(pod *corev1.Pod) bool { return !jobTracks(pod) })
			})
		})
	}
}

func TestJobExpiresAfterItsTTL(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(workJob(`ttlSecondsAfterFinished: 5`))
		finished := clustertest.Await(c, "work", jobstate.Finished).Status.CompletionTime
		clustertest.AwaitGone[*batchv1.Job](c, "work")
		expect(t, "kept for its TTL", time.Since(finished.Time) >= 5*time.Second, true)
		expect(t, "Pods left", len(clustertest.List[*corev1.Pod](c, jobPods)), 0)
	})
}

func TestJobTrackingIsLeftToAnotherKindOfController(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		owner := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: counted, finalizers: [` + batchv1.JobTrackingFinalizer + `],
			ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: ` + string(
			owner.GetUID()) + `, controller: true}]},
			spec: {containers: [{name: work, image: work}]}}`)
		clustertest.Holds(c, "", 3*time.Second, func(pods []*corev1.Pod) bool { return len(pods[0].Finalizers) == 1 })
		clustertest.Edit(c, "counted", func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		clustertest.Await(c, "counted", func(pod *corev1.Pod) bool { return len(pod.Finalizers) == 0 })
	})
}
