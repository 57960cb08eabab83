package podcontrol

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	// MaxUnstartedPods is how many of an owner's Pods may wait for a node before it creates more only at slowRate. If
	// the Pods fit the cluster, this only keeps the owner from running ahead of the scheduler, whose queue stays full.
	MaxUnstartedPods = 2000
	// slowRate is upstream's rate, in Pods a second.
	slowRate = 20
	// startsWithin is how long a Pod may wait for a busy scheduler or kubelet before that is worth a condition.
	startsWithin = 10 * time.Second
)

// ReplicaFailure is the type of the condition by which every workload reports why it lacks Pods.
const ReplicaFailure = "ReplicaFailure"

// The reasons of the ReplicaFailure condition for a back-off. A refused write has FailedCreate or FailedDelete.
const (
	PodsFailing = "PodsFailing"
	PodsDeleted = "PodsDeleted"
	PodsPending = "PodsPending"
	// CreateBackOff is for children other than Pods.
	CreateBackOff = "CreateBackOff"
)

// A Failure is the content of a ReplicaFailure condition. The zero value is no condition.
type Failure struct{ Reason, Message string }

// A BackOff is how many Pods a workload may create in one reconcile. Package control delays the replacements of Pods
// that failed or were deleted soon after their creation. This adds a rate limit for an owner that asks for far more
// Pods than the cluster can run.
type BackOff struct {
	// Allowed is how many Pods the reconcile may create, not counting those that Waiting reports.
	Allowed int

	losses control.CreateBackOff
	// pending says that the limit holds, and that Pods which get no node are the cause.
	pending bool
}

// ReadBackOff returns the BackOff of the object being reconciled. It takes the object's Pods, the number of failed Pods
// whose replacements the caller delays by its own rule, and the most Pods that the caller creates in one reconcile.
func ReadBackOff(v control.View, pods []*corev1.Pod, retrying, burst int) BackOff {
	b := BackOff{losses: kinds.Pods.CreateBackOff(v)}
	var unstarted []*corev1.Pod
	for _, pod := range pods {
		if podstate.Active(pod) && !podstate.Started(pod) {
			unstarted = append(unstarted, pod)
		}
	}
	room := MaxUnstartedPods - len(unstarted) - b.losses.Repeated - retrying
	b.Allowed = min(max(room, 0), burst)
	if room < slowRate && v.Reached(b.losses.LastCreate.Add(time.Second)) {
		b.Allowed = slowRate
	}
	b.pending = len(unstarted) >= MaxUnstartedPods && slices.ContainsFunc(unstarted, func(pod *corev1.Pod) bool {
		return v.Reached(pod.CreationTimestamp.Add(startsWithin))
	})
	return b
}

// Waiting returns how many replacements are still in back-off in a slot. See [CreateWithoutEvents] for slots.
func (b BackOff) Waiting(slot string) int { return b.losses.Waiting[slot] }

// Failure returns the content of the ReplicaFailure condition: a refused write, or else the back-off. The argument
// lacking says that the workload has Pods yet to create.
func (b BackOff) Failure(v control.View, lacking bool) Failure {
	var pending Failure
	if b.pending && lacking {
		pending = Failure{
			PodsPending,
			fmt.Sprintf("%d or more Pods wait for a node, so new ones are created at %d a second",
				MaxUnstartedPods, slowRate),
		}
	}
	return cmp.Or(refusedWrite(v), b.lossFailure(), pending)
}

func (b BackOff) lossFailure() Failure {
	failed, isPod := b.losses.Failed.(*corev1.Pod)
	switch {
	case b.losses.Message == "" && b.losses.Repeated >= MaxUnstartedPods:
		return Failure{
			PodsDeleted,
			fmt.Sprintf("%d or more Pods were lost soon after their creation, so new ones are created at %d a second",
				MaxUnstartedPods, slowRate),
		}
	case b.losses.Message == "":
		return Failure{}
	case !isPod:
		return Failure{PodsDeleted, b.losses.Message}
	}
	parts := slices.DeleteFunc([]string{b.losses.Message, failed.Status.Reason, failed.Status.Message},
		func(part string) bool { return part == "" })
	return Failure{PodsFailing, strings.Join(parts, ": ")}
}

// BackOffOf returns the Failure for a workload's other children, such as its PersistentVolumeClaims, if they keep being
// deleted.
func BackOffOf[T control.Object](v control.View, kind control.Kind[T]) Failure {
	if message := kind.CreateBackOff(v).Message; message != "" {
		return Failure{CreateBackOff, message}
	}
	return Failure{}
}

// refusedWrite returns the Failure for the first create or delete that the server refused, if any.
func refusedWrite(v control.View) Failure {
	for _, failure := range v.Failures() {
		switch failure.Verb {
		case control.Create:
			return Failure{FailedCreate, withoutRandomName(v, failure)}
		case control.Delete:
			return Failure{FailedDelete, failure.Err.Error()}
		default:
		}
	}
	return Failure{}
}

// withoutRandomName returns an error's text with the Pod's name cut to its prefix. Each attempt has a new name, so the
// status would change each time, and trigger the next attempt at once. A StatefulSet's Pods have no random suffix.
func withoutRandomName(v control.View, failure control.Failure) string {
	const randomLength = 5
	name := failure.Target.Name
	if failure.Target.Resource != kinds.Pods.Resource || v.Subject().Resource == kinds.StatefulSets.Resource {
		return failure.Err.Error()
	}
	return strings.ReplaceAll(failure.Err.Error(), name, name[:len(name)-randomLength])
}
