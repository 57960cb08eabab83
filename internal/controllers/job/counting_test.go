package job_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func tracked(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

func TestAJobMadeAgainUnderItsNameGetsItsOwnPods(t *testing.T) {
	runWith(t, clustertest.ClientGo, func(t *testing.T, c *clustertest.Cluster) {
		release := c.Lag("pods") // so that the first Job goes with its creates unseen
		create(c, `parallelism: 2`)
		c.Delete(work(c), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		create(c, `parallelism: 3`)
		release()
		c.Settle()
		controllertest.Want(t, "status", summary(c), "3 active, 0 succeeded, 0 failed")
		controllertest.Want(t, "Pods", len(pods(c)), 3)
	})
}

func TestDeletedPodsStayCountedAndDoNotRunAgain(t *testing.T) {
	for _, mode := range []string{"NonIndexed", "Indexed"} {
		run(t, func(t *testing.T, c *clustertest.Cluster) {
			creates := c.CountWrites("create", "pods")
			create(c, `completions: 4, parallelism: 2, completionMode: `+mode)
			for range 2 {
				c.StopControllers()
				exit(c, 0, active(c)...)
				for _, pod := range pods(c) {
					c.Delete(pod)
				}
				restart(c)
			}
			controllertest.Want(t, mode, summary(c), "0 active, 4 succeeded, 0 failed, SuccessCriteriaMet, Complete")
			controllertest.Want(t, "creates", creates(), 4)
			controllertest.Want(t, "Pods", len(pods(c)), 0)
		})
	}
}

func TestEachStepOfCountingWaitsForTheOneBefore(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completions: 1`)
		allowStatus, allowPatch := refuse(c, "update", "jobs/status"), refuse(c, "patch", "pods")
		patches := c.CountWrites("patch", "pods")
		exit(c, 0, active(c)...)
		controllertest.Want(t, "patches before the Pod is recorded", patches(), 0)

		allowStatus()
		restart(c)
		controllertest.Want(t, "recorded", work(c).Status.UncountedTerminatedPods.Succeeded[0], pods(c)[0].UID)
		controllertest.Want(t, "status", summary(c), "0 active, 0 succeeded, 0 failed, SuccessCriteriaMet")

		allowPatch()
		restart(c)
		controllertest.Want(t, "status", summary(c), "0 active, 1 succeeded, 0 failed, SuccessCriteriaMet, Complete")
		controllertest.Want(t, "Pods", len(pods(c)), 1)
	})
}

func TestNoFinalizerOutlivesAJobThatGoesAsItsPodFinishes(t *testing.T) {
	for _, how := range []metav1.DeletionPropagation{"Orphan", "Background", "Foreground", "with its namespace"} {
		t.Run(string(how), func(t *testing.T) {
			run(t, func(t *testing.T, c *clustertest.Cluster) {
				namespace := c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`)
				c.Namespace = "demo"
				create(c, `parallelism: 2`)
				c.StopControllers()
				exit(c, 0, active(c)[0])
				if how == "with its namespace" {
					c.Delete(namespace)
				} else {
					c.Delete(work(c), metav1.DeleteOptions{PropagationPolicy: &how})
				}
				restart(c)
				c.Advance(time.Minute)
				controllertest.Want(t, "a Pod is tracked", slices.ContainsFunc(pods(c), tracked), false)
				controllertest.Want(t, "Pods are left", len(pods(c)) > 0, how == "Orphan")
				controllertest.Want(t, "Jobs", len(clustertest.List[*batchv1.Job](c, "")), 0)
			})
		})
	}
}

// createTrackedPod makes a tracked Pod for a Job, as another controller or a late create would.
func createTrackedPod(c *clustertest.Cluster, name string, job metav1.Object, annotations string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {restartPolicy: Never, containers: [{name: main, image: work}]},
		metadata: {name: %s, finalizers: [batch.kubernetes.io/job-tracking], annotations: {%s},
			labels: {app: work, batch.kubernetes.io/controller-uid: %[3]s},
			ownerReferences: [{apiVersion: batch/v1, kind: Job, name: work, uid: %[3]s, controller: true}]}}`, name,
		annotations, job.GetUID()))
	c.Settle()
}

func TestALatePodOfAFinishedJobLosesItsFinalizer(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completions: 0`)
		createTrackedPod(c, "late", work(c), "")
		controllertest.Want(t, "tracked", tracked(pods(c)[0]), false)
	})
}

func TestAnotherManagersPodKeepsItsFinalizerEvenIfTheJobIsNotSeenYet(t *testing.T) {
	runWith(t, clustertest.ClientGo, func(t *testing.T, c *clustertest.Cluster) {
		release := c.Lag("jobs")
		createTrackedPod(c, "theirs", c.Create(manifest(`managedBy: example.com/queue`)), "")
		exit(c, 0, active(c)...)
		release()
		c.Advance(time.Minute)
		controllertest.Want(t, "tracked", tracked(pods(c)[0]), true)
	})
}

func TestAnAdoptedPodCountsEvenIfItHasFinished(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: earlier, labels: {app: work}},
			spec: {restartPolicy: Never, containers: [{name: main, image: work}]}}`)
		exit(c, 0, active(c)...)
		create(c, `completions: 2, manualSelector: true, selector: {matchLabels: {app: work}}`)
		controllertest.Want(t, "status", summary(c), "1 active, 1 succeeded, 0 failed")
	})
}

func TestACountedPodIsStillReleased(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completions: 2`)
		first := active(c)[0]
		exit(c, 0, first)
		clustertest.Edit(c, first.Name, func(pod *corev1.Pod) { delete(pod.Labels, batchv1.ControllerUidLabel) })
		c.Settle()
		controllertest.Want(t, "owners", len(clustertest.Get[*corev1.Pod](c, first.Name).OwnerReferences), 0)
		controllertest.Want(t, "status", summary(c), "1 active, 1 succeeded, 0 failed")
	})
}

func TestPodsThatTheJobStopsHaveNotFailed(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `parallelism: 4, backoffLimit: 0`)
		edit(c, func(spec *batchv1.JobSpec) { spec.Parallelism = new(int32(2)) })
		controllertest.Want(t, "status", summary(c), "2 active, 0 succeeded, 0 failed")

		allow := refuse(c, "delete", "pods")
		edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(true) })
		edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(false) })
		allow()
		exit(c, 0, active(c)...)
		controllertest.Want(t, "Pods that were spared count again", summary(c),
			"0 active, 2 succeeded, 0 failed, SuccessCriteriaMet, Complete")
	})
}

func TestAnIndexHasOnePod(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completionMode: Indexed, completions: 3, parallelism: 3`)
		exit(c, 0, active(c)[0])
		for name, index := range map[string]string{"done": "0", "work-1-twin": "1", "beyond": "3", "garbled": "x"} {
			createTrackedPod(c, name, work(c), batchv1.JobCompletionIndexAnnotation+`: "`+index+`"`)
		}
		controllertest.Want(t, "indexes", activeIndexes(c), "1 2")
		controllertest.Want(t, "status", summary(c), "2 active, 1 succeeded, 0 failed")
	})
}

func TestALongNameLeavesRoomForTheIndex(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		long := strings.Repeat("w", 61)
		c.Create(strings.Replace(manifest(`completionMode: Indexed, completions: 1`), "{name: work}", "{name: "+long+"}", 1))
		c.Settle()
		controllertest.Want(t, "name", pods(c)[0].Name[:58], long[:55]+"-0-")
		controllertest.Want(t, "host name", pods(c)[0].Spec.Hostname, long+"-0")
	})
}

func TestAJobShrunkAndThenThrottledStillEnds(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completionMode: Indexed, completions: 4, parallelism: 4`)
		exit(c, 0, active(c)[1:]...)
		c.StopControllers()
		edit(c, func(spec *batchv1.JobSpec) { spec.Completions, spec.Parallelism = new(int32(2)), new(int32(2)) })
		edit(c, func(spec *batchv1.JobSpec) { spec.Parallelism = new(int32(1)) })
		restart(c)
		exit(c, 0, active(c)...)
		controllertest.Want(t, "status", summary(c), "0 active, 3 succeeded, 0 failed, SuccessCriteriaMet, Complete")
		controllertest.Want(t, "completed", work(c).Status.CompletedIndexes, "0,1")
	})
}

func TestAJobEndsAlsoAfterAQueueHasClearedItsStartTime(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create(c, `completions: 1`)
		c.StopControllers()
		exit(c, 0, active(c)...)
		edit(c, func(spec *batchv1.JobSpec) { spec.Suspend = new(true) })
		clustertest.EditStatus(c, "work", func(job *batchv1.Job) { job.Status.StartTime = nil })
		restart(c)
		controllertest.Want(t, "status", summary(c),
			"0 active, 1 succeeded, 0 failed, Suspended, SuccessCriteriaMet, Complete")
	})
}
