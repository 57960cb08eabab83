package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (a *analysis) probeFailure(pod *corev1.Pod, container string, probes ...string) *corev1.Event {
	return a.latestEvent(pod, corev1.EventTypeWarning, func(e *corev1.Event) bool {
		probe, _, _ := strings.Cut(e.Message, " ")
		return ofContainer(container, "Unhealthy")(e) && slices.Contains(probes, probe)
	})
}

// failingProbe reports whether a running container is still not ready after the time that its probes allow.
func (a *analysis) failingProbe(f *Finding, pod *corev1.Pod, c corev1.ContainerStatus) bool {
	spec, started := specOf(pod, c.Name), c.State.Running.StartedAt.Time
	name, probe := "Readiness", spec.ReadinessProbe
	if spec.StartupProbe != nil && !ptr.Deref(c.Started, false) {
		name, probe = "Startup", spec.StartupProbe
	}
	allowed := shortGrace
	if probe != nil {
		allowed = time.Duration(probe.InitialDelaySeconds)*time.Second +
			time.Duration(probe.PeriodSeconds)*time.Duration(probe.FailureThreshold)*time.Second
	}
	f.setSummary("Running, and its container %s is not ready yet", c.Name)
	if a.now.Sub(started) < allowed {
		last := c.LastTerminationState.Terminated
		if c.RestartCount > 1 && last != nil && last.ExitCode != 0 && started.Sub(last.StartedAt.Time) < 10*time.Minute {
			a.crashing(f, pod, c)
			return true
		}
		return false
	}
	f.setSummary("Running, but its container %s fails its %s probe%s", c.Name, strings.ToLower(name), targetOf(probe))
	if failure := a.probeFailure(pod, c.Name, name); failure != nil {
		_, answer, _ := strings.Cut(failure.Message, ": ")
		f.Summary += ": " + answer
	}
	f.setCause(Probe, unreadySince(pod),
		fmt.Sprintf("Check that the container answers where the probe asks, and read its log: kubectl logs %s -c %s",
			commandLineFor(f), c.Name))
	return true
}

// targetOf describes what a probe checks. It leaves out an exec probe's command, which may hold a password.
func targetOf(probe *corev1.Probe) string {
	switch {
	case probe == nil:
		return ""
	case probe.HTTPGet != nil:
		return fmt.Sprintf(" (GET %s on port %s)", probe.HTTPGet.Path, probe.HTTPGet.Port.String())
	case probe.TCPSocket != nil:
		return fmt.Sprintf(" (TCP port %s)", probe.TCPSocket.Port.String())
	case probe.GRPC != nil:
		return fmt.Sprintf(" (gRPC port %d)", probe.GRPC.Port)
	}
	return ""
}
