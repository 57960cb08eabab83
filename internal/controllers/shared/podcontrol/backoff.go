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
	// MostUnstarted is how many of an owner's Pods may wait for a node before it creates at slowRate. Where the Pods
	// fit, this only keeps the owner from running ahead of the scheduler, which then still has a full queue.
	MostUnstarted = 2000
	// slowRate is upstream's rate, in Pods a second.
	slowRate = 20
	// startsWithin is how long a Pod may wait for a busy scheduler or kubelet before that is worth a condition.
	startsWithin = 10 * time.Second
)

// ReplicaFailure is the type of the condition by which every workload tells why it lacks Pods.
const ReplicaFailure = "ReplicaFailure"

// Reasons of the ReplicaFailure condition that tell of a back-off. The others are those of a refusal.
const (
	PodsFailing = "PodsFailing"
	PodsDeleted = "PodsDeleted"
	PodsPending = "PodsPending"
	// CreateBackOff is for children other than Pods.
	CreateBackOff = "CreateBackOff"
)

// A Failure is the content of a ReplicaFailure condition. The zero value is no condition.
type Failure struct{ Reason, Message string }

// A BackOff is how many Pods a workload may create in one pass. The runtime delays the replacements of Pods that were
// lost early. This adds a limit for an owner that asks for far more Pods than the cluster can run.
type BackOff struct {
	// Allowed is how many Pods the pass may create, not counting those whose slot waits.
	Allowed int

	losses control.CreateBackOff
	// pending says that the limit holds, and that Pods which get no node are the cause.
	pending bool
}

// ReadBackOff takes the Pods of the planned object, and the most that it would create in one pass. Retrying counts the
// failed Pods whose replacements the caller delays by a rule of its own.
func ReadBackOff(v control.View, pods []*corev1.Pod, retrying, burst int) BackOff {
	b := BackOff{losses: kinds.Pods.CreateBackOff(v)}
	var unstarted []*corev1.Pod
	for _, pod := range pods {
		if podstate.Active(pod) && !podstate.Started(pod) {
			unstarted = append(unstarted, pod)
		}
	}
	room := MostUnstarted - len(unstarted) - b.losses.Repeated - retrying
	b.Allowed = min(max(room, 0), burst)
	if room < slowRate && v.Reached(b.losses.LastCreate.Add(time.Second)) {
		b.Allowed = slowRate
	}
	b.pending = len(unstarted) >= MostUnstarted && slices.ContainsFunc(unstarted, func(pod *corev1.Pod) bool {
		return v.Reached(pod.CreationTimestamp.Add(startsWithin))
	})
	return b
}

// Waiting returns how many replacements are not yet due in a slot.
func (b BackOff) Waiting(slot string) int { return b.losses.Waiting[slot] }

// Failure tells what keeps the workload from its Pods: a refusal, or else the back-off. Lacking says that it has
// Pods yet to create.
func (b BackOff) Failure(v control.View, lacking bool) Failure {
	var pending Failure
	if b.pending && lacking {
		pending = Failure{PodsPending, fmt.Sprintf("%d or more Pods wait for a node, so new ones are created at %d a second", MostUnstarted, slowRate)}
	}
	return cmp.Or(refusal(v), b.lossFailure(), pending)
}

func (b BackOff) lossFailure() Failure {
	failed, isPod := b.losses.Failed.(*corev1.Pod)
	switch {
	case b.losses.Message == "" && b.losses.Repeated >= MostUnstarted:
		return Failure{PodsDeleted, fmt.Sprintf("%d or more Pods were lost soon after their creation, so new ones are created at %d a second", MostUnstarted, slowRate)}
	case b.losses.Message == "":
		return Failure{}
	case !isPod:
		return Failure{PodsDeleted, b.losses.Message}
	}
	told := slices.DeleteFunc([]string{b.losses.Message, failed.Status.Reason, failed.Status.Message}, func(part string) bool { return part == "" })
	return Failure{PodsFailing, strings.Join(told, ": ")}
}

// BackOffOf tells of a workload's other children, such as its claims, if they keep being deleted.
func BackOffOf[T control.Object](v control.View, kind control.Kind[T]) Failure {
	if message := kind.CreateBackOff(v).Message; message != "" {
		return Failure{CreateBackOff, message}
	}
	return Failure{}
}

// refusal tells of the first create or delete that the server refused, if any.
func refusal(v control.View) Failure {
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

// withoutRandomName names a Pod by its prefix. Each try has a new name, and would otherwise change the status.
// A StatefulSet's Pods have no random part.
func withoutRandomName(v control.View, failure control.Failure) string {
	const randomLength = 5
	name := failure.Target.Name
	if failure.Target.Resource != kinds.Pods.Resource || v.Subject().Resource == kinds.StatefulSets.Resource {
		return failure.Err.Error()
	}
	return strings.ReplaceAll(failure.Err.Error(), name, name[:len(name)-randomLength])
}
