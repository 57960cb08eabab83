package simulated

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// The reasons for which a container waits.
const (
	crashLoopBackOff = "CrashLoopBackOff"
	errImagePull     = "ErrImagePull"
	imagePullBackOff = "ImagePullBackOff"
)

// backOff has a container that exited wait for its restart.
func (s *simulation) backOff(c container) {
	delay := podstatus.BackOff(c.status)
	if delay == 0 || c.status.Image != c.spec.Image {
		c.wait(s.creating(), "")
		return
	}
	pod := fmt.Sprintf("%s_%s(%s)", s.pod.Name, s.pod.Namespace, s.pod.UID)
	c.wait(crashLoopBackOff, fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", delay, c.spec.Name, pod))
	s.tell(c.warning("BackOff", fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.spec.Name, pod)))
}

// due reports whether a waiting container's start delay or back-off is over. A new image ends a back-off.
func (s *simulation) due(c container, turn time.Time) bool {
	return c.status.Image != c.spec.Image && podstatus.HasRun(*c.status) || s.view.Reached(c.dueAt(turn))
}

func (c container) dueAt(turn time.Time) time.Time {
	last := c.status.LastTerminationState.Terminated
	if last == nil {
		return turn.Add(c.acts.StartDelay)
	}
	// The message is the API's only record of a back-off. Any other message means none.
	var length string
	_, _ = fmt.Sscanf(c.status.State.Waiting.Message, "back-off %s", &length)
	delay, _ := time.ParseDuration(length)
	return last.FinishedAt.Add(delay)
}

// pull reports whether the container's image is there.
func (s *simulation) pull(c container, turn time.Time) bool {
	if !c.acts.PullFails {
		return true
	}
	const cause = "the simulated pull is told to fail"
	reason, image := c.status.State.Waiting.Reason, c.spec.Image
	switch {
	case c.spec.ImagePullPolicy == corev1.PullNever:
		c.wait("ErrImageNeverPull", fmt.Sprintf("Container image %q is not present with pull policy of Never", image))
		s.notify(c.warning("ErrImageNeverPull", c.status.State.Waiting.Message))
	case reason != errImagePull && reason != imagePullBackOff || c.status.Image != image:
		c.wait(errImagePull, cause)
		s.tell(c.note("Pulling", fmt.Sprintf("Pulling image %q", image)))
		s.tell(c.warning("Failed", fmt.Sprintf("Failed to pull image %q: %s", image, cause)))
		s.tell(c.warning("Failed", "Error: "+errImagePull))
	case reason == errImagePull && s.view.Reached(c.dueAt(turn).Add(podstatus.FirstBackOff)):
		c.wait(imagePullBackOff, fmt.Sprintf("Back-off pulling image %q: %s: %s", image, errImagePull, cause))
		s.tell(c.note("BackOff", fmt.Sprintf("Back-off pulling image %q", image)))
		s.tell(c.warning("Failed", "Error: "+imagePullBackOff))
	}
	return false
}
