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

// burstReplicas limits the creates or deletes of one reconcile, so that a change to the spec is noticed soon.
const burstReplicas = 500

var watchedPods = kinds.Pods.Only(podstate.ChangeAffectsOwner)

// replicas is what ReplicaSets and ReplicationControllers have in common: the desired state, and the Pods that exist.
type replicas struct {
	owner           metav1.Object
	references      []metav1.OwnerReference
	template        *corev1.PodTemplateSpec
	wanted          int
	minReadySeconds int32
	pods            []*corev1.Pod
	// related returns all Pods of the workload. Each Pod that is read causes reconciles when it changes, so this is
	// called only to scale down.
	related func() []*corev1.Pod
}

// A step is the writes of one reconcile, and the facts for the owner's status.
type step struct {
	counts
	writes  []control.Write
	failure podcontrol.Failure
	waiting []control.Ref
	why     string
}

type counts struct {
	active, fullyLabeled, ready, available, terminating int32
}

func (r replicas) plan(v control.View) (next step) {
	next.counts, next.waiting = r.count(v)
	next.why = fmt.Sprintf("%d of %d Pods exist, and %d are available", next.active, r.wanted, next.available)
	if r.owner.GetDeletionTimestamp() != nil {
		next.why = "it is being deleted"
		return next
	}

	backOff := podcontrol.ReadBackOff(v, r.pods, 0, burstReplicas)
	missing, waiting := r.wanted-int(next.active), backOff.Waiting("")
	switch due := min(missing-waiting, backOff.Allowed); {
	case missing < 0:
		next.writes = remove(r.surplus(v, -missing))
	case due > 0: // package control drops the creates that are in back-off
		next.writes = slices.Repeat([]control.Write{podcontrol.Create(r.newPod(), "")}, due+waiting)
	}
	next.writes = append(next.writes, remove(excessFailures(r.pods))...)
	next.failure = backOff.Failure(v, missing > 0)
	return next
}

// count counts the Pods for the status, and returns those that are not yet available.
func (r replicas) count(v control.View) (c counts, awaited []control.Ref) {
	templateLabels := labels.SelectorFromValidatedSet(r.template.Labels)
	for _, pod := range r.pods {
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
		if at, due := podstate.AvailableAt(pod, r.minReadySeconds); due && v.Reached(at) {
			c.available++
		} else {
			awaited = append(awaited, kinds.Pods.Ref(pod))
		}
	}
	return c, awaited
}

func (r replicas) surplus(v control.View, count int) []*corev1.Pod {
	active := slices.DeleteFunc(slices.Clone(r.pods), func(pod *corev1.Pod) bool { return !podstate.Active(pod) })
	if count < len(active) {
		podstate.SortForDeletion(active, r.related(), v.Now())
	}
	return active[:count]
}

func (r replicas) newPod() *corev1.Pod {
	return podstate.FromTemplate(r.template, r.owner, r.references)
}

func remove(pods []*corev1.Pod) (writes []control.Write) {
	for _, pod := range pods[:min(len(pods), burstReplicas)] {
		writes = append(writes, podcontrol.Delete(pod))
	}
	return writes
}
