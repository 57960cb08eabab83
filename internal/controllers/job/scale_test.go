package job_test

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/controllers/job"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

var completions = flag.Int("completions", 60, "the size of the long Indexed Job")

// instantNode has every Pod but the first succeed at once.
var instantNode = control.Controller[*corev1.Pod]{
	Identity: control.Identity{Name: "instant-node"},
	For:      kinds.Pods,
	When: func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodPending && pod.Spec.Hostname != "work-0"
	},
	Plan: func(_ control.View, pod *corev1.Pod) control.Plan[*corev1.Pod] {
		done := pod.DeepCopy()
		done.Status.Phase = corev1.PodSucceeded
		return control.Plan[*corev1.Pod]{Status: done}
	},
}

// A change to a Pod causes a reconcile only if the last one read it. So if deleting the counted Pods causes none, they
// were not read.
func TestALongJobDoesNotReadItsCountedPods(t *testing.T) {
	var reconciles atomic.Int64
	counted := job.New(features.Set{})
	plan := counted.Plan
	counted.Plan = func(v control.View, j *batchv1.Job) control.Plan[*batchv1.Job] {
		reconciles.Add(1)
		return plan(v, j)
	}
	opts := clustertest.Options{Controllers: []string{"serviceaccount"}, Extra: []control.Runner{counted, instantNode}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		create(c, fmt.Sprintf(`completionMode: Indexed, completions: %d, parallelism: 10`, *completions))
		controllertest.Want(t, "completed", work(c).Status.CompletedIndexes, fmt.Sprintf("1-%d", *completions-1))
		before := reconciles.Load()
		for _, pod := range pods(c)[1:10] {
			c.Delete(pod)
		}
		c.Settle()
		controllertest.Want(t, "further reconciles", reconciles.Load()-before, 0)
	})
}
