package podstatus

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// The reasons for which a container waits.
const (
	PodInitializing   = "PodInitializing"
	ContainerCreating = "ContainerCreating"
	CrashLoopBackOff  = "CrashLoopBackOff"
	ErrImagePull      = "ErrImagePull"
	ErrImageNeverPull = "ErrImageNeverPull"
	ImagePullBackOff  = "ImagePullBackOff"
	ConfigError       = "CreateContainerConfigError"
)

// ExitKilled is the exit code of a process that SIGKILL ended.
const ExitKilled = 137

// A Role is a container's part in its Pod.
type Role int

// The roles.
const (
	Init Role = iota
	Sidecar
	Regular
	Ephemeral
)

// A Container pairs a spec with the status that a node edits.
type Container struct {
	Spec   *corev1.Container
	Status *corev1.ContainerStatus
	Role   Role
}

// Enlist returns a Pod's containers in the order in which they start. It gives the observation a shallow copy
// of the reported status of each, or a first one.
func Enlist(pod *corev1.Pod, seen *Observation) []Container {
	all := make([]Container, 0, len(pod.Spec.InitContainers)+len(pod.Spec.Containers)+len(pod.Spec.EphemeralContainers))
	enlist := func(as Role, specs []corev1.Container, old []corev1.ContainerStatus) []corev1.ContainerStatus {
		statuses := make([]corev1.ContainerStatus, len(specs))
		for i := range specs {
			c := Container{&specs[i], &statuses[i], as}
			if as == Init && IsSidecar(c.Spec) {
				c.Role = Sidecar
			}
			if at := slices.IndexFunc(old, func(s corev1.ContainerStatus) bool { return s.Name == c.Spec.Name }); at >= 0 {
				statuses[i] = old[at]
			}
			if statuses[i].State == (corev1.ContainerState{}) {
				statuses[i].Name = c.Spec.Name
				c.Wait(Creating(pod), "")
			}
			all = append(all, c)
		}
		return statuses
	}
	debuggers := make([]corev1.Container, len(pod.Spec.EphemeralContainers))
	for i, c := range pod.Spec.EphemeralContainers {
		debuggers[i] = corev1.Container(c.EphemeralContainerCommon)
	}
	seen.InitContainers = enlist(Init, pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	seen.Containers = enlist(Regular, pod.Spec.Containers, pod.Status.ContainerStatuses)
	seen.EphemeralContainers = enlist(Ephemeral, debuggers, pod.Status.EphemeralContainerStatuses)
	return all
}

// Named returns one of a Pod's containers, with its reported status.
func Named(pod *corev1.Pod, name string) (Container, bool) {
	for _, c := range Enlist(pod, &Observation{}) {
		if c.Spec.Name == name {
			return c, true
		}
	}
	return Container{}, false
}

// Creating returns the reason of a container that waits for nothing in particular.
func Creating(pod *corev1.Pod) string {
	if len(pod.Spec.InitContainers) > 0 {
		return PodInitializing
	}
	return ContainerCreating
}

// RestartPolicy returns the one that holds for the container.
func (c Container) RestartPolicy(pod *corev1.Pod) corev1.RestartPolicy {
	switch policy := pod.Spec.RestartPolicy; {
	case c.Role == Sidecar:
		return corev1.RestartPolicyAlways
	case c.Role == Ephemeral:
		return corev1.RestartPolicyNever
	case c.Role == Init && policy == corev1.RestartPolicyAlways:
		return corev1.RestartPolicyOnFailure
	default:
		return policy
	}
}

// Precedes reports whether the container must pass before the next starts.
func (c Container) Precedes() bool { return c.Role == Init || c.Role == Sidecar }

// Wait keeps an exit as the last state.
func (c Container) Wait(reason, message string) {
	if c.Status.State.Terminated != nil {
		c.Status.LastTerminationState = c.Status.State
	}
	c.Status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	c.Status.Image, c.Status.Started, c.Status.Ready = c.Spec.Image, new(false), false
}

// BackOff has a container that exited wait for its restart, and returns the message of the event about it.
func (c Container) BackOff(pod *corev1.Pod, delay time.Duration) (event string) {
	name := fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
	c.Wait(CrashLoopBackOff, fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", delay, c.Spec.Name, name))
	return fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.Spec.Name, name)
}

// FieldPath is how an event names the container.
func (c Container) FieldPath() string {
	list := "initContainers"
	switch c.Role {
	case Regular:
		list = "containers"
	case Ephemeral:
		list = "ephemeralContainers"
	}
	return "spec." + list + "{" + c.Spec.Name + "}"
}

// Unlocated is the end of a container of which the node has no record.
func Unlocated() *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{
		ExitCode: ExitKilled, Reason: "ContainerStatusUnknown", Message: "The container could not be located when the pod was terminated",
	}
}

// CloseWaiting gives a last state to the containers of a stopped Pod that were about to start. Those whose turn
// never came go on waiting.
func CloseWaiting(containers []Container) {
	blocked := false
	for _, c := range containers {
		switch {
		case c.Status.State.Waiting == nil:
		case c.Status.LastTerminationState.Terminated != nil:
			c.Status.State, c.Status.LastTerminationState = c.Status.LastTerminationState, corev1.ContainerState{}
		case !blocked:
			blocked = c.Precedes()
			c.Status.State = corev1.ContainerState{Terminated: Unlocated()}
		}
		blocked = blocked || c.Role == Init && !Passed(c.Spec, c.Status)
	}
}

// Seconds stops at a length that a Duration can hold.
func Seconds(n *int64) time.Duration { return time.Duration(min(ptr.Deref(n, 0), 1<<32)) * time.Second }

// AwaitsRelease reports whether the deletion of a finished Pod waits for its node to end it.
func AwaitsRelease(pod *corev1.Pod) bool {
	// A grace period of 0 is not enough to go by: the server stores that and then removes the Pod, and
	// can be killed in between.
	onlyFinalizersHoldIt := ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 && len(pod.Finalizers) > 0
	return pod.DeletionTimestamp != nil && !onlyFinalizersHoldIt
}
