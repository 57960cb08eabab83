package job

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// A policyMatch is the action that the podFailurePolicy gives for one Pod.
type policyMatch struct {
	action  batchv1.PodFailurePolicyAction
	message string
}

var knownActions = []batchv1.PodFailurePolicyAction{
	batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionIgnore,
	batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyActionFailJob,
}

// matchFailurePolicy applies the first rule that matches a Failed Pod.
func matchFailurePolicy(job *batchv1.Job, pod *corev1.Pod) policyMatch {
	if policy := job.Spec.PodFailurePolicy; policy != nil && pod.Status.Phase == corev1.PodFailed {
		for i, rule := range policy.Rules {
			if description, matched := match(rule, pod); matched && slices.Contains(knownActions, rule.Action) {
				return policyMatch{rule.Action, fmt.Sprintf("%s matching %s rule at index %d", description, rule.Action, i)}
			}
		}
	}
	return policyMatch{action: batchv1.PodFailurePolicyActionCount}
}

func match(rule batchv1.PodFailurePolicyRule, pod *corev1.Pod) (description string, matched bool) {
	for _, container := range containerStatuses(pod) {
		if end := container.State.Terminated; end != nil && rule.OnExitCodes != nil &&
			coversExit(rule.OnExitCodes, container.Name, end.ExitCode) {
			return fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d", container.Name, pod.Namespace,
				pod.Name, end.ExitCode), true
		}
	}
	for _, condition := range pod.Status.Conditions {
		pattern := batchv1.PodFailurePolicyOnPodConditionsPattern{Type: condition.Type, Status: condition.Status}
		if slices.Contains(rule.OnPodConditions, pattern) {
			return fmt.Sprintf("Pod %s/%s has condition %s", pod.Namespace, pod.Name, condition.Type), true
		}
	}
	return "", false
}

func coversExit(codes *batchv1.PodFailurePolicyOnExitCodesRequirement, container string, code int32) bool {
	if code == 0 || ptr.Deref(codes.ContainerName, container) != container {
		return false
	}
	if slices.Contains(codes.Values, code) {
		return codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn
	}
	return codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpNotIn
}

// failsIndex reports whether a failed Pod was the last try for its index.
func failsIndex(job *batchv1.Job, pod *corev1.Pod) bool {
	limit := job.Spec.BackoffLimitPerIndex
	return limit != nil &&
		(matchFailurePolicy(job, pod).action == batchv1.PodFailurePolicyActionFailIndex ||
			attemptsWith(job, pod).counted > int(*limit))
}

// metSuccessRule returns the first rule of the successPolicy that the completed indexes satisfy.
func metSuccessRule(job *batchv1.Job, completed indexSet) (position int, met bool) {
	if job.Spec.SuccessPolicy == nil || len(completed) == 0 {
		return 0, false
	}
	position = slices.IndexFunc(job.Spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		if rule.SucceededIndexes == nil {
			return rule.SucceededCount != nil && completed.count() >= int(*rule.SucceededCount)
		}
		wanted := parseIndexes(*rule.SucceededIndexes, int(*job.Spec.Completions))
		return len(wanted) > 0 && completed.countShared(wanted) >= int(ptr.Deref(rule.SucceededCount, int32(wanted.count())))
	})
	return position, position >= 0
}
