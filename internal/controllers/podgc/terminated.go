package podgc

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// countInterval is the least time between two counts, so that not every Pod that finishes causes a scan of all others.
const countInterval = 20 * time.Second

// terminated deletes the finished Pods beyond the threshold.
func (o Options) terminated() control.Runner {
	return control.Controller[*control.Cluster]{
		Identity: identity,
		For:      control.WholeCluster,
		Uses:     []control.Access{kinds.Pods.Read(control.Delete)},
		Plan:     o.planTerminated,
	}
}

const finishedKey = "kept"

var finishedPods = kinds.Pods.Only(func(_, _ *corev1.Pod) bool { return false }).Index(func(pod *corev1.Pod) []string {
	if podstate.Finished(pod) && pod.DeletionTimestamp == nil {
		return []string{finishedKey}
	}
	return nil
})

func (o Options) planTerminated(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	if counted, known := control.Recall[time.Time](v); known && !v.Reached(counted.Add(countInterval)) {
		p.Memory = control.Remember(counted)
		return p
	}
	p.Memory = control.Remember(v.Now())
	pods := finishedPods.Get(v, finishedKey)
	p.Why = fmt.Sprintf("%d Pods have finished, and %d are kept", len(pods), o.TerminatedThreshold)
	if excess := len(pods) - o.TerminatedThreshold; excess > 0 {
		slices.SortStableFunc(pods, evictedThenOldest)
		for _, pod := range pods[:excess] {
			p.Add(kinds.Pods.DeleteWith(pod, *metav1.NewDeleteOptions(0)))
		}
	}
	return p
}

func evictedThenOldest(a, b *corev1.Pod) int {
	switch first, second := wasEvicted(a), wasEvicted(b); {
	case first == second:
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	case first:
		return -1
	default:
		return 1
	}
}

func wasEvicted(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "Evicted"
}
