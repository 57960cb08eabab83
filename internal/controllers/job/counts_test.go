package job

import (
	"strconv"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestASuccessWaitsForResultsBeyondTheUncountedLimit(t *testing.T) {
	const count = maxUncountedPods + 10
	job := &batchv1.Job{}
	var all []*corev1.Pod
	for i := range count {
		all = append(all, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				UID: types.UID(strconv.Itoa(i)), Finalizers: []string{batchv1.JobTrackingFinalizer},
			},
			Status: corev1.PodStatus{Phase: corev1.PodSucceeded},
		})
	}
	type state struct{ counted, uncounted, conditions int }
	for reconcile, want := range []state{{0, maxUncountedPods, 0}, {0, maxUncountedPods, 0}, {maxUncountedPods, 10, 1}} {
		pods := classifyPods(job, all)
		counts, status := readCounts(job, pods), newStatusBuilder(job, pods, time.Time{})
		if counts.successes() != count {
			t.Errorf("reconcile %d knows of %d successes", reconcile, counts.successes())
		}
		recordOutcome(success("Done", ""), pods, counts, status)
		counts.writeTo(&status.JobStatus)
		got := state{int(status.Succeeded), len(status.UncountedTerminatedPods.Succeeded), len(status.Conditions)}
		if got != want {
			t.Errorf("reconcile %d: got %+v, want %+v", reconcile, got, want)
		}
		job.Status = status.JobStatus
		for _, pod := range counts.releasable {
			pod.Finalizers = nil
		}
	}
}
