package simulated

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// backOff has a container that exited wait for its restart.
func (s *simulation) backOff(c container) {
	delay := podstatus.BackOff(c.Status)
	if delay == 0 || c.Status.Image != c.Spec.Image {
		c.Wait(podstatus.Creating(s.pod), "")
		return
	}
	s.tell(c.warning("BackOff", c.BackOff(s.pod, delay)))
}

// due reports whether a waiting container's start delay or back-off is over. A new image ends a back-off.
func (s *simulation) due(c container, turn time.Time) bool {
	return c.Status.Image != c.Spec.Image && podstatus.HasRun(*c.Status) || s.view.Reached(c.dueAt(turn))
}

func (c container) dueAt(turn time.Time) time.Time {
	last := c.Status.LastTerminationState.Terminated
	if last == nil {
		return turn.Add(c.acts.StartDelay)
	}
	// The message is the API's only record of a back-off. Any other message means none.
	var length string
	_, _ = fmt.Sscanf(c.Status.State.Waiting.Message, "back-off %s", &length)
	delay, _ := time.ParseDuration(length)
	return last.FinishedAt.Add(delay)
}

// pull reports whether the container's image is there.
func (s *simulation) pull(c container, turn time.Time) bool {
	if !c.acts.PullFails {
		return true
	}
	const cause = "the simulated pull is told to fail"
	reason, image := c.Status.State.Waiting.Reason, c.Spec.Image
	switch {
	case c.Spec.ImagePullPolicy == corev1.PullNever:
		c.Wait(podstatus.ErrImageNeverPull, fmt.Sprintf("Container image %q is not present with pull policy of Never", image))
		s.notify(c.warning(podstatus.ErrImageNeverPull, c.Status.State.Waiting.Message))
	case reason != podstatus.ErrImagePull && reason != podstatus.ImagePullBackOff || c.Status.Image != image:
		c.Wait(podstatus.ErrImagePull, cause)
		s.tell(c.note("Pulling", fmt.Sprintf("Pulling image %q", image)))
		s.tell(c.warning("Failed", fmt.Sprintf("Failed to pull image %q: %s", image, cause)))
		s.tell(c.warning("Failed", "Error: "+podstatus.ErrImagePull))
	case reason == podstatus.ErrImagePull && s.view.Reached(c.dueAt(turn).Add(podstatus.FirstBackOff)):
		c.Wait(podstatus.ImagePullBackOff, fmt.Sprintf("Back-off pulling image %q: %s: %s", image, podstatus.ErrImagePull, cause))
		s.tell(c.note("BackOff", fmt.Sprintf("Back-off pulling image %q", image)))
		s.tell(c.warning("Failed", "Error: "+podstatus.ImagePullBackOff))
	}
	return false
}
