package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	maxRestartRules = 20
	maxExitCodes    = 255
)

func validateRestart(at check.Field, c *corev1.Container) {
	if len(c.RestartPolicyRules) > 0 && c.RestartPolicy == nil {
		at.Child("restartPolicy").Required("a container with restartPolicyRules must have its own")
	}
	check.OneOfIfSet(at.Child("restartPolicy"), c.RestartPolicy,
		corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	at.Child("restartPolicyRules").MaxItems(len(c.RestartPolicyRules), maxRestartRules)
	for at, rule := range check.Each(at.Child("restartPolicyRules"), c.RestartPolicyRules) {
		actions := []corev1.ContainerRestartRuleAction{corev1.ContainerRestartRuleActionRestart}
		if at.Enabled(features.RestartAllContainersOnContainerExits) {
			actions = append(actions, corev1.ContainerRestartRuleActionRestartAllContainers)
		}
		check.OneOf(at.Child("action"), rule.Action, actions...)
		if at, codes := at.Child("exitCodes"), rule.ExitCodes; at.Require(codes != nil) {
			check.OneOf(at.Child("operator"), codes.Operator,
				corev1.ContainerRestartRuleOnExitCodesOpIn, corev1.ContainerRestartRuleOnExitCodesOpNotIn)
			at.Child("values").MaxItems(len(codes.Values), maxExitCodes)
		}
	}
}

func validateRegularRestart(at check.Field, c *corev1.Container) {
	if at.Enabled(features.ContainerRestartRules) {
		validateRestart(at, c)
	} else {
		at.Child("restartPolicy").ForbidIf(c.RestartPolicy != nil, "may be set only for init containers")
	}
}

func validateInitRestart(at check.Field, c *corev1.Container) {
	switch {
	case c.RestartPolicy == nil: // upstream does not look at the rules then
	case !at.Enabled(features.ContainerRestartRules):
		check.OneOfIfSet(at.Child("restartPolicy"), c.RestartPolicy, corev1.ContainerRestartPolicyAlways)
	case IsSidecar(c) && !at.Enabled(features.RestartAllContainersOnContainerExits):
		at.Child("restartPolicyRules").ForbidIf(len(c.RestartPolicyRules) > 0, "may not be set for a sidecar")
	default:
		validateRestart(at, c)
	}
	if IsSidecar(c) || !at.Enabled(features.InPlacePodVerticalScalingInitContainers) {
		return
	}
	for at, policy := range check.Each(at.Child("resizePolicy"), c.ResizePolicy) {
		at.Child("restartPolicy").Must(policy.RestartPolicy != corev1.RestartContainer,
			policy.RestartPolicy, "is only for regular containers and sidecars")
	}
}

// RestartsAllContainers reports whether the exit of one of a Pod's containers can restart all of them.
func RestartsAllContainers(spec *corev1.PodSpec) bool {
	for c := range Containers(spec) {
		for _, rule := range c.RestartPolicyRules {
			if rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers {
				return true
			}
		}
	}
	return false
}

// MayRestart reports whether a container may run again after it has exited with a code, by its first rule that
// matches, or else by its own policy, or else by that of its Pod.
func MayRestart(c *corev1.Container, ofPod corev1.RestartPolicy, code int32) bool {
	for _, rule := range c.RestartPolicyRules {
		if codes := rule.ExitCodes; codes != nil &&
			slices.Contains(codes.Values, code) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return true
		}
	}
	policy := ptr.Deref((*corev1.RestartPolicy)(c.RestartPolicy), ofPod)
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && code != 0
}
