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
	InvalidImageName  = "InvalidImageName"
	ConfigError       = "CreateContainerConfigError"
)

// A Role is the type of a container within its Pod.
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

// ObserveContainers returns all of a Pod's containers, in the order in which they start. It fills the observation with
// a shallow copy of each container's reported status, or with an initial one. Each Container's Status points into the
// observation, so that editing it changes what Generate reports.
func ObserveContainers(pod *corev1.Pod, observed *Observation) []Container {
	all := make([]Container, 0, len(pod.Spec.InitContainers)+len(pod.Spec.Containers)+len(pod.Spec.EphemeralContainers))
	add := func(as Role, specs []corev1.Container, old []corev1.ContainerStatus) []corev1.ContainerStatus {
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
				c.SetWaiting(DefaultWaitingReason(pod), "")
			}
			all = append(all, c)
		}
		return statuses
	}
	ephemeral := make([]corev1.Container, len(pod.Spec.EphemeralContainers))
	for i, c := range pod.Spec.EphemeralContainers {
		ephemeral[i] = corev1.Container(c.EphemeralContainerCommon)
	}
	observed.InitContainers = add(Init, pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	observed.Containers = add(Regular, pod.Spec.Containers, pod.Status.ContainerStatuses)
	observed.EphemeralContainers = add(Ephemeral, ephemeral, pod.Status.EphemeralContainerStatuses)
	return all
}

// AllContainers is like ObserveContainers, for a caller that reports no status.
func AllContainers(pod *corev1.Pod) []Container { return ObserveContainers(pod, &Observation{}) }

// FindContainer returns the Pod's container of that name, with a copy of its reported status.
func FindContainer(pod *corev1.Pod, name string) (Container, bool) {
	for _, c := range AllContainers(pod) {
		if c.Spec.Name == name {
			return c, true
		}
	}
	return Container{}, false
}

// DefaultWaitingReason returns the reason for a container that has not started, and has met no error.
func DefaultWaitingReason(pod *corev1.Pod) string {
	if len(pod.Spec.InitContainers) > 0 {
		return PodInitializing
	}
	return ContainerCreating
}

// IsInitContainer reports whether the container is in spec.initContainers, and so holds back the next one.
func (c Container) IsInitContainer() bool { return c.Role == Init || c.Role == Sidecar }

// SetWaiting puts the container in the waiting state. If it had terminated, that becomes its last state.
func (c Container) SetWaiting(reason, message string) {
	if c.Status.State.Terminated != nil {
		c.Status.LastTerminationState = c.Status.State
	}
	c.Status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	c.Status.Image, c.Status.Started, c.Status.Ready = c.Spec.Image, new(false), false
}

// SetCrashLoopBackOff puts the container in the state CrashLoopBackOff, and returns the message for the BackOff event.
func (c Container) SetCrashLoopBackOff(pod *corev1.Pod, delay time.Duration) (event string) {
	name := fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
	c.SetWaiting(CrashLoopBackOff, fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", delay, c.Spec.Name, name))
	return fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.Spec.Name, name)
}

// FieldPath returns the path by which an Event refers to the container.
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

// FindStatus returns the status of one of a Pod's containers, or an empty one.
func FindStatus(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses,
		pod.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// MountStatuses returns the volumeMounts of a container's status.
func MountStatuses(c *corev1.Container) (statuses []corev1.VolumeMountStatus) {
	for _, mount := range c.VolumeMounts {
		status := corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mount.ReadOnly {
			status.RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
		}
		if ptr.Deref(mount.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled {
			status.RecursiveReadOnly = mount.RecursiveReadOnly
		}
		statuses = append(statuses, status)
	}
	return statuses
}
