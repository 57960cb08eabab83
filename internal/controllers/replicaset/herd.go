package replicaset

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// burst bounds the creates or deletes of one pass, so that a change of mind is soon noticed.
const burst = 500

var watchedPods = kinds.Pods.Only(podstate.StandingChanged)

// A herd is the Pods of one owner, and what it wants of them.
type herd struct {
	owner           metav1.Object
	references      []metav1.OwnerReference
	template        *corev1.PodTemplateSpec
	wanted          int
	minReadySeconds int32
	pods            []*corev1.Pod
	// related returns all Pods of the workload. Reading subscribes, so it is called only to scale down.
	related func() []*corev1.Pod
}

// A step is what to do about a herd, and what to tell of it.
type step struct {
	census
	writes  []control.Write
	failure podcontrol.Failure
	waiting []control.Ref
	why     string
}

type census struct {
	active, fullyLabeled, ready, available, terminating int32
}

func (h herd) plan(v control.View) (next step) {
	next.census, next.waiting = h.count(v)
	next.why = fmt.Sprintf("%d of %d Pods exist, and %d are available", next.active, h.wanted, next.available)
	if h.owner.GetDeletionTimestamp() != nil {
		next.why = "it is being deleted"
		return next
	}

	backOff := podcontrol.ReadBackOff(v, h.pods, 0, burst)
	missing, waiting := h.wanted-int(next.active), backOff.Waiting("")
	switch due := min(missing-waiting, backOff.Allowed); {
	case missing < 0:
		next.writes = remove(h.surplus(v, -missing))
	case due > 0: // the runtime leaves out those that wait
		next.writes = slices.Repeat([]control.Write{podcontrol.Create(h.newPod(), "")}, due+waiting)
	}
	next.writes = append(next.writes, remove(excessFailures(h.pods))...)
	next.failure = backOff.Failure(v, missing > 0)
	return next
}

// count also returns the Pods that are not yet available.
func (h herd) count(v control.View) (c census, awaited []control.Ref) {
	templateLabels := labels.SelectorFromValidatedSet(h.template.Labels)
	for _, pod := range h.pods {
		if podstate.Terminating(pod) {
			c.terminating++
		}
		if !podstate.Active(pod) {
			continue
		}
		c.active++
		if templateLabels.Matches(labels.Set(pod.Labels)) {
			c.fullyLabeled++
		}
		if podstate.Ready(pod) {
			c.ready++
		}
		if at, due := podstate.AvailableAt(pod, h.minReadySeconds); due && v.Reached(at) {
			c.available++
		} else {
			awaited = append(awaited, kinds.Pods.Ref(pod))
		}
	}
	return c, awaited
}

func (h herd) surplus(v control.View, count int) []*corev1.Pod {
	active := slices.DeleteFunc(slices.Clone(h.pods), func(pod *corev1.Pod) bool { return !podstate.Active(pod) })
	if count < len(active) {
		podstate.SortForDeletion(active, h.related(), v.Now())
	}
	return active[:count]
}

func (h herd) newPod() *corev1.Pod { return podstate.FromTemplate(h.template, h.owner, h.references) }

func remove(pods []*corev1.Pod) (writes []control.Write) {
	for _, pod := range pods[:min(len(pods), burst)] {
		writes = append(writes, podcontrol.Delete(pod))
	}
	return writes
}
