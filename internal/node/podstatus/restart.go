package podstatus

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// RestartingAllContainers is the reason of the exit of a container that was killed for another's restart rule.
const RestartingAllContainers = "RestartingAllContainers"

// RestartPolicy returns the restart policy that applies to the container.
func (c Container) RestartPolicy(pod *corev1.Pod) corev1.RestartPolicy {
	switch policy := pod.Spec.RestartPolicy; {
	case c.Role == Ephemeral:
		return corev1.RestartPolicyNever
	case c.Spec.RestartPolicy != nil:
		return corev1.RestartPolicy(*c.Spec.RestartPolicy)
	case c.Role == Init && policy == corev1.RestartPolicyAlways:
		return corev1.RestartPolicyOnFailure
	default:
		return policy
	}
}

// ShouldRestart reports whether the container starts again after an exit, by a restart rule or else by its policy.
func (c Container) ShouldRestart(pod *corev1.Pod, exitCode int32) bool {
	switch action := c.RuleFor(exitCode); {
	case action == corev1.ContainerRestartRuleActionRestartAllContainers:
		return true
	case c.Role == Init && exitCode == 0: // it has done its work
		return false
	case action == corev1.ContainerRestartRuleActionRestart:
		return true
	}
	policy := c.RestartPolicy(pod)
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && exitCode != 0
}

// RuleFor returns the action of the container's first restart rule that matches an exit code, or "".
func (c Container) RuleFor(exitCode int32) corev1.ContainerRestartRuleAction {
	for _, rule := range c.Spec.RestartPolicyRules {
		codes := rule.ExitCodes
		if codes != nil &&
			slices.Contains(codes.Values, exitCode) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// RestartsAll reports whether the container has exited so that a rule restarts all of the Pod's containers.
func (c Container) RestartsAll() bool {
	return exited(*c.Status) &&
		c.RuleFor(c.Status.State.Terminated.ExitCode) == corev1.ContainerRestartRuleActionRestartAllContainers
}

// Done reports whether the Pod's containers have ended for good, so that its sidecars should stop.
func Done(pod *corev1.Pod, observed Observation) bool {
	final := func(c Container) bool {
		return exited(*c.Status) && !c.ShouldRestart(pod, c.Status.State.Terminated.ExitCode)
	}
	for i := range observed.InitContainers {
		c := Container{&pod.Spec.InitContainers[i], &observed.InitContainers[i], Init}
		if !IsSidecar(c.Spec) && final(c) && !succeeded(*c.Status) {
			return true
		}
	}
	for i := range observed.Containers {
		if !final(Container{&pod.Spec.Containers[i], &observed.Containers[i], Regular}) {
			return false
		}
	}
	return true
}
