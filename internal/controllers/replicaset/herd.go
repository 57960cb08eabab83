package replicaset

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/kinds"
	"github.com/setpoint/setpoint/internal/podstate"
	"github.com/setpoint/setpoint/internal/podwrite"
)

// burst bounds the creates or deletes of one pass, so that a change of mind is soon noticed.
const burst = 500

// watchedPods also shows each change of a Failed Pod, whose status the brake reads.
var watchedPods = kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
	return podstate.StandingChanged(old, cur) || cur.Status.Phase == corev1.PodFailed
})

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
	trouble *trouble
	waiting []control.Ref
	why     string
}

type census struct {
	active, fullyLabeled, ready, available, terminating int32
}

// A trouble is the content of a ReplicaFailure condition.
type trouble struct{ reason, message string }

func (h herd) plan(v control.View) (next step) {
	next.census, next.waiting = h.count(v)
	next.why = fmt.Sprintf("%d of %d Pods exist, and %d are available", next.active, h.wanted, next.available)
	if h.owner.GetDeletionTimestamp() != nil {
		next.why = "it is being deleted"
		return next
	}

	failures := earlyFailuresAmong(h.pods)
	switch missing := h.wanted - int(next.active); {
	case missing < 0:
		next.writes = remove(h.surplus(v, -missing))
	case missing > 0 && v.Reached(failures.nextTry()):
		next.writes = slices.Repeat([]control.Write{podwrite.Create(h.newPod())}, min(missing, burst))
	case missing > 0:
		next.why = "new Pods failed at once, so the next ones wait"
	}
	next.writes = append(next.writes, remove(failures.excess)...)

	next.trouble = h.refusal(v)
	if next.trouble == nil && int(next.ready) < h.wanted {
		next.trouble = failures.trouble()
	}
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
		writes = append(writes, podwrite.Delete(pod))
	}
	return writes
}

// refusal tells of the first write that the server refused, if any.
func (h herd) refusal(v control.View) *trouble {
	for _, failure := range v.Failures() {
		switch failure.Verb {
		case control.Create:
			// Each try has a new name. With that in the message, each would change the status,
			// and so cause the next try at once.
			return &trouble{podwrite.FailedCreate, strings.ReplaceAll(failure.Err.Error(), failure.Target.Name, h.newPod().GenerateName)}
		case control.Delete:
			return &trouble{podwrite.FailedDelete, failure.Err.Error()}
		default:
		}
	}
	return nil
}
