package podstatus

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// TimestampFormat is that of a line in a log. It keeps trailing zeros.
const TimestampFormat = "2006-01-02T15:04:05.000000000Z07:00"

// Reported returns the status of one of a Pod's containers, or an empty one.
func Reported(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// ChooseRun returns the container ID of the run whose log is asked for.
func ChooseRun(pod *corev1.Pod, options *corev1.PodLogOptions) (string, error) {
	status := Reported(pod, options.Container)
	state, last := status.State, status.LastTerminationState.Terminated
	container := fmt.Sprintf("container %q in pod %q", options.Container, pod.Name)
	switch {
	case options.Previous && last == nil:
		return "", fmt.Errorf("previous terminated %s not found", container)
	case options.Previous, state.Waiting != nil && last != nil:
		return last.ContainerID, nil
	case status.ContainerID != "":
		return status.ContainerID, nil
	case state.Terminated != nil:
		return "", fmt.Errorf("%s is terminated", container)
	case state.Waiting == nil:
		return "", fmt.Errorf("%s is not available", container)
	case state.Waiting.Reason == ErrImagePull:
		return "", fmt.Errorf("%s is waiting to start: image can't be pulled", container)
	case state.Waiting.Reason == ImagePullBackOff:
		return "", fmt.Errorf("%s is waiting to start: trying and failing to pull image", container)
	}
	return "", fmt.Errorf("%s is waiting to start: %s", container, state.Waiting.Reason)
}
