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

func TestASuccessWaitsForResultsThatFoundNoRoom(t *testing.T) {
	const count = mostUncounted + 10
	job := &batchv1.Job{}
	var all []*corev1.Pod
	for i := range count {
		all = append(all, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: types.UID(strconv.Itoa(i)), Finalizers: []string{batchv1.JobTrackingFinalizer}},
			Status:     corev1.PodStatus{Phase: corev1.PodSucceeded},
		})
	}
	type state struct{ counted, uncounted, conditions int }
	for pass, want := range []state{{0, mostUncounted, 0}, {0, mostUncounted, 0}, {mostUncounted, 10, 1}} {
		pods := sortPods(job, all)
		books, status := openLedger(job, pods), newReport(job, pods, time.Time{})
		if books.successes() != count {
			t.Errorf("pass %d knows of %d successes", pass, books.successes())
		}
		pronounce(success("Done", ""), pods, books, status)
		books.writeTo(&status.JobStatus)
		if got := (state{int(status.Succeeded), len(status.UncountedTerminatedPods.Succeeded), len(status.Conditions)}); got != want {
			t.Errorf("pass %d: got %+v, want %+v", pass, got, want)
		}
		job.Status = status.JobStatus
		for _, pod := range books.settled {
			pod.Finalizers = nil
		}
	}
}
