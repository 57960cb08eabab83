package simulated

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// backOff puts a container that has exited in the waiting state, until its restart.
func (s *simulation) backOff(c container) {
	delay := podstatus.BackOff(c.Status)
	if delay == 0 || c.Status.Image != c.Spec.Image {
		c.SetWaiting(podstatus.DefaultWaitingReason(s.pod), "")
		return
	}
	s.recordStep(c.warning("BackOff", c.SetCrashLoopBackOff(s.pod, delay)))
}

// due reports whether a waiting container's start delay or back-off is over. A new image ends a back-off.
func (s *simulation) due(c container, startAt time.Time) bool {
	return c.Status.Image != c.Spec.Image && podstatus.HasRun(*c.Status) || s.view.Reached(c.dueAt(startAt))
}

func (c container) dueAt(startAt time.Time) time.Time {
	last := c.Status.LastTerminationState.Terminated
	if last == nil {
		return startAt.Add(c.behaves.StartDelay)
	}
	// The message is the API's only record of a back-off. Any other message means none.
	var length string
	_, _ = fmt.Sscanf(c.Status.State.Waiting.Message, "back-off %s", &length)
	delay, _ := time.ParseDuration(length)
	return last.FinishedAt.Add(delay)
}

// pull simulates pulling a container's image and those of its image volumes, and reports whether it has succeeded.
func (s *simulation) pull(c container, startAt time.Time) bool {
	for _, mount := range c.Spec.VolumeMounts {
		from := s.volume(mount.Name).Image
		if from == nil {
			continue
		}
		fails := slices.Contains(s.node.overrides.unpullable, from.Reference)
		if !s.pullImage(c, from.Reference, from.PullPolicy, fails, startAt) {
			return false
		}
	}
	return s.pullImage(c, c.Spec.Image, c.Spec.ImagePullPolicy, c.behaves.PullFails, startAt)
}

func (s *simulation) pullImage(c container, image string, policy corev1.PullPolicy, fails bool, startAt time.Time) bool {
	_, err := admit.ParseImage(image)
	if err == nil && !fails {
		return true
	}
	const cause = "the simulated pull is told to fail"
	reason := c.Status.State.Waiting.Reason
	switch {
	case err != nil:
		c.SetWaiting(podstatus.InvalidImageName, err.Error())
		s.recordState(c.warning("InspectFailed", err.Error()))
		s.recordState(c.warning("Failed", "Error: "+podstatus.InvalidImageName))
	case policy == corev1.PullNever:
		c.SetWaiting(podstatus.ErrImageNeverPull,
			fmt.Sprintf("Container image %q is not present with pull policy of Never", image))
		s.recordState(c.warning(podstatus.ErrImageNeverPull, c.Status.State.Waiting.Message))
	case reason != podstatus.ErrImagePull && reason != podstatus.ImagePullBackOff || c.Status.Image != c.Spec.Image:
		c.SetWaiting(podstatus.ErrImagePull, cause)
		s.recordStep(c.normal("Pulling", fmt.Sprintf("Pulling image %q", image)))
		s.recordStep(c.warning("Failed", fmt.Sprintf("Failed to pull image %q: %s", image, cause)))
		s.recordStep(c.warning("Failed", "Error: "+podstatus.ErrImagePull))
	case reason == podstatus.ErrImagePull && s.view.Reached(c.dueAt(startAt).Add(podstatus.InitialBackOff)):
		c.SetWaiting(podstatus.ImagePullBackOff,
			fmt.Sprintf("Back-off pulling image %q: %s: %s", image, podstatus.ErrImagePull, cause))
		s.recordStep(c.normal("BackOff", fmt.Sprintf("Back-off pulling image %q", image)))
		s.recordStep(c.warning("Failed", "Error: "+podstatus.ImagePullBackOff))
	}
	return false
}
