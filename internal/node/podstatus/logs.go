package podstatus

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// TimestampFormat is the format of the timestamps in a log. It keeps trailing zeros.
const TimestampFormat = "2006-01-02T15:04:05.000000000Z07:00"

// LogContainerID returns the ID of the container instance whose log the options ask for. Its errors are worded as the
// kubelet's.
func LogContainerID(pod *corev1.Pod, options *corev1.PodLogOptions) (string, error) {
	status := FindStatus(pod, options.Container)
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
