package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func specOf(pod *corev1.Pod, name string) corev1.Container {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if c.Name == name {
			return c
		}
	}
	return corev1.Container{}
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return ptr.Deref(specOf(pod, name).RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

// containerProblem reports whether the kubelet has said why a container does not run. If so, it sets the cause.
func (a *analysis) containerProblem(f *Finding, pod *corev1.Pod) bool {
	for _, c := range containerStatuses(pod) {
		waiting := ptr.Deref(c.State.Waiting, corev1.ContainerStateWaiting{})
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError":
			a.imagePullFailure(f, pod, c)
		case "CrashLoopBackOff":
			a.crashing(f, pod, c)
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError", "PreStartHookError",
			"PostStartHookError":
			f.setSummary("its container %s cannot be started: %s", c.Name, waiting.Message)
			if !a.missingByMessage(f, pod, waiting.Message, unreadySince(pod)) {
				f.setCause(ContainerError, unreadySince(pod), "Correct that in the container's spec.")
			}
		default:
			if !isBetweenCrashes(c) {
				continue
			}
			a.crashing(f, pod, c)
		}
		return true
	}
	return false
}

// isBetweenCrashes reports whether a container has just crashed again, and its kubelet has not yet set
// CrashLoopBackOff.
func isBetweenCrashes(c corev1.ContainerStatus) bool {
	end := c.State.Terminated
	return end != nil && end.ExitCode != 0 && c.RestartCount > 0
}

func (a *analysis) imagePullFailure(f *Finding, pod *corev1.Pod, c corev1.ContainerStatus) {
	image, detail := specOf(pod, c.Name).Image, c.State.Waiting.Message
	if _, cause, text := strings.Cut(detail, "ErrImagePull: "); text {
		detail = cause
	} else if strings.HasPrefix(detail, "Back-off") {
		// An older kubelet gives the cause only in an Event.
		failure := a.latestEvent(pod, corev1.EventTypeWarning, func(e *corev1.Event) bool {
			return strings.HasPrefix(e.Message, "Failed to pull")
		})
		if failure != nil {
			_, detail, _ = strings.Cut(failure.Message, `": `)
		}
	}
	f.setSummary("%s, cannot pull the image %s: %s", c.State.Waiting.Reason, image, detail)
	advice := "Check the image's name and tag. For a private registry, give the Pod imagePullSecrets."
	if c.State.Waiting.Reason == "ErrImageNeverPull" {
		advice = "Load the image onto the node, or change the imagePullPolicy."
	} else if len(pod.Spec.ImagePullSecrets) > 0 {
		advice = "Check the image's name and tag, and the Pod's imagePullSecrets."
		if missing := a.latestWarning(pod, "FailedToRetrieveImagePullSecret"); missing != nil {
			f.addNote("%s", missing.Message)
		}
	}
	f.setCause(ImagePull, unreadySince(pod), advice)
}

func describeExit(end *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("exited with code %d", end.ExitCode)
	if end.Reason == "OOMKilled" {
		text = "ran out of memory"
	}
	if end.Message != "" {
		text += ": " + end.Message
	}
	return text
}

func adviceOnExit(f *Finding, container string, end *corev1.ContainerStateTerminated, flags string) string {
	switch {
	case end.Reason == "OOMKilled":
		return "Raise the container's memory limit, or have it use less."
	case end.ExitCode == 0:
		return "Its command ends, and the restartPolicy starts it again. Give it one that keeps running, or use a Job."
	}
	return fmt.Sprintf("Read what it printed: kubectl logs %s -c %s%s", commandLineFor(f), container, flags)
}

func (a *analysis) crashing(f *Finding, pod *corev1.Pod, c corev1.ContainerStatus) {
	end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{ExitCode: -1})
	spec := specOf(pod, c.Name)
	if spec.LivenessProbe != nil || spec.StartupProbe != nil {
		if failure := a.probeFailure(pod, c.Name, "Liveness", "Startup"); failure != nil &&
			!lastSeen(failure).Before(end.StartedAt.Time) {
			f.setSummary("its container %s has been restarted %s by a probe: %s", c.Name, count(c.RestartCount, "time"),
				failure.Message)
			f.setCause(Probe, unreadySince(pod),
				"Check the probe's port and path. If the container is just slow to start, "+
					"give it a startupProbe with more time.")
			return
		}
	}
	if hasPostStart(spec) {
		if failure := a.latestEvent(pod, corev1.EventTypeWarning, ofContainer(c.Name,
			"FailedPostStartHook")); failure != nil && !lastSeen(failure).Before(end.StartedAt.Time) {
			f.setSummary("its container %s has been restarted %s by its hook: %s", c.Name, count(c.RestartCount, "time"),
				failure.Message)
			f.setCause(CrashLoop, unreadySince(pod), "Correct the container's postStart hook.")
			return
		}
	}
	f.setSummary("CrashLoopBackOff after %s: its container %s %s", count(c.RestartCount, "restart"), c.Name, describeExit(end))
	f.setCause(CrashLoop, unreadySince(pod), adviceOnExit(f, c.Name, end, " --previous"))
}

func hasPostStart(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PostStart != nil }

func ofContainer(container, reason string) func(*corev1.Event) bool {
	return func(e *corev1.Event) bool {
		return e.Reason == reason && strings.HasSuffix(e.InvolvedObject.FieldPath, "{"+container+"}")
	}
}

// inPostStart reports whether a container has been started and is still waiting, which means that its postStart hook
// has not returned.
func (a *analysis) inPostStart(f *Finding, pod *corev1.Pod) bool {
	for _, c := range containerStatuses(pod) {
		if c.State.Waiting == nil || !hasPostStart(specOf(pod, c.Name)) {
			continue
		}
		if started := a.latestEvent(pod, corev1.EventTypeNormal, ofContainer(c.Name, "Started")); started != nil {
			f.setSummary("Pending until the postStart hook of its container %s returns", c.Name)
			a.setCauseAfter(f, ContainerError, lastSeen(started), longGrace,
				"Have the hook end: nothing else in the Pod starts before it does.")
			return true
		}
	}
	return false
}
