package batch

import (
	"cmp"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

// These are the rules that a Job shares with the template in a CronJob, where most defaults are still open.

const (
	// An indexed Job lists its indexes in its status, and these limits keep that list storable.
	manyIndexes      = 100_000
	manyIndexesLimit = 10_000 // of parallelism and failures, with more completions than manyIndexes

	maxRules = 20
)

func indexed(spec *batchv1.JobSpec) bool {
	return ptr.Deref(spec.CompletionMode, "") == batchv1.IndexedCompletion
}

func defaultFailurePolicy(spec *batchv1.JobSpec) {
	if spec.PodFailurePolicy == nil {
		return
	}
	for _, rule := range spec.PodFailurePolicy.Rules {
		for i, pattern := range rule.OnPodConditions {
			rule.OnPodConditions[i].Status = cmp.Or(pattern.Status, corev1.ConditionTrue)
		}
	}
}

func dropFromSpec(at check.Field, spec *batchv1.JobSpec) {
	check.Drop(at.Child("scheduling"), features.WorkloadWithJob, &spec.Scheduling)
	podspec.Drop(at.Child("template", "spec"), &spec.Template.Spec)
}

func specWarnings(at *field.Path, spec *batchv1.JobSpec, set features.Set) []string {
	warnings := podspec.Warnings(at.Child("template"), &spec.Template, set)
	if indexed(spec) && ptr.Deref(spec.Completions, 0) > manyIndexes && ptr.Deref(spec.Parallelism, 0) > manyIndexesLimit {
		warnings = append(warnings, at.String()+
			": with so many completions and so much parallelism, the completed indexes may not fit into the status")
	}
	return warnings
}

func validateSpec(at check.Field, spec *batchv1.JobSpec) {
	check.MinIfSet(at.Child("parallelism"), spec.Parallelism, 0)
	check.MinIfSet(at.Child("completions"), spec.Completions, 0)
	check.MinIfSet(at.Child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 0)
	check.MinIfSet(at.Child("backoffLimit"), spec.BackoffLimit, 0)
	check.MinIfSet(at.Child("ttlSecondsAfterFinished"), spec.TTLSecondsAfterFinished, 0)
	if manager := spec.ManagedBy; manager != nil {
		at.Add(validation.IsDomainPrefixedPath(at.Child("managedBy").Path, *manager)...)
		at.Child("managedBy").MaxBytes(len(*manager), 63)
	}
	validateIndexing(at, spec)
	check.IfSet(at.Child("scheduling"), spec.Scheduling, validateScheduling)

	podspec.ValidateTemplate(at.Child("template"), &spec.Template)
	restart, policy := at.Child("template", "spec", "restartPolicy"), spec.Template.Spec.RestartPolicy
	if policy != corev1.RestartPolicyOnFailure && policy != corev1.RestartPolicyNever {
		restart.Required(`valid values: "OnFailure", "Never"`) // most often it was left out, and defaulted to Always
	}
	if spec.PodFailurePolicy == nil {
		check.OneOfIfSet(at.Child("podReplacementPolicy"), spec.PodReplacementPolicy, batchv1.Failed, batchv1.TerminatingOrFailed)
		return
	}
	restart.Must(policy != corev1.RestartPolicyOnFailure, policy, `only "Never" is supported when podFailurePolicy is specified`)
	check.OneOfIfSet(at.Child("podReplacementPolicy"), spec.PodReplacementPolicy, batchv1.Failed)
	at = at.Child("podFailurePolicy", "rules")
	at.MaxItems(len(spec.PodFailurePolicy.Rules), maxRules)
	for at, rule := range check.Each(at, spec.PodFailurePolicy.Rules) {
		validateFailureRule(at, rule, spec)
	}
}

func validateIndexing(at check.Field, spec *batchv1.JobSpec) {
	perIndex, maxFailed := at.Child("backoffLimitPerIndex"), at.Child("maxFailedIndexes")
	check.OneOfIfSet(at.Child("completionMode"), spec.CompletionMode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	check.MinIfSet(perIndex, spec.BackoffLimitPerIndex, 0)
	check.MinIfSet(maxFailed, spec.MaxFailedIndexes, 0)
	if spec.MaxFailedIndexes != nil && spec.BackoffLimitPerIndex == nil {
		perIndex.Required("when maxFailedIndexes is specified")
	}
	if !indexed(spec) {
		const why = "requires indexed completion mode"
		at.Child("successPolicy").Must(spec.SuccessPolicy == nil, spec.SuccessPolicy, why)
		if ptr.Deref(spec.CompletionMode, batchv1.NonIndexedCompletion) == batchv1.NonIndexedCompletion {
			perIndex.Must(spec.BackoffLimitPerIndex == nil, spec.BackoffLimitPerIndex, why)
			maxFailed.Must(spec.MaxFailedIndexes == nil, spec.MaxFailedIndexes, why)
		}
		return
	}
	limit := int32(manyIndexes)
	if ptr.Deref(spec.Completions, 0) > manyIndexes && spec.BackoffLimitPerIndex != nil {
		limit = manyIndexesLimit
		maxFailed.Require(spec.MaxFailedIndexes != nil)
	}
	atMost(at.Child("parallelism"), spec.Parallelism, limit)
	atMost(maxFailed, spec.MaxFailedIndexes, min(limit, ptr.Deref(spec.Completions, limit)))
	if spec.Completions == nil {
		at.Child("completions").Required("when completion mode is Indexed")
	} else if spec.SuccessPolicy != nil {
		validateSuccessRules(at.Child("successPolicy", "rules"), spec.SuccessPolicy.Rules, *spec.Completions)
	}
}

func atMost(at check.Field, n *int32, limit int32) {
	at.Must(n == nil || *n <= limit, n, fmt.Sprintf("must be less than or equal to %d", limit))
}

func validateFailureRule(at check.Field, rule batchv1.PodFailurePolicyRule, spec *batchv1.JobSpec) {
	check.NeedOneOf(at.Child("action"), rule.Action, batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailIndex,
		batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)
	at.Child("action").Must(rule.Action != batchv1.PodFailurePolicyActionFailIndex || spec.BackoffLimitPerIndex != nil,
		rule.Action, "requires the backoffLimitPerIndex to be set")
	at.Must(check.Count(rule.OnExitCodes != nil, len(rule.OnPodConditions) > 0) == 1, field.OmitValueType{},
		"must have exactly one of onExitCodes and onPodConditions")
	if rule.OnExitCodes != nil {
		validateExitCodes(at.Child("onExitCodes"), rule.OnExitCodes, &spec.Template.Spec)
	}
	at.Child("onPodConditions").MaxItems(len(rule.OnPodConditions), maxRules)
	for at, pattern := range check.Each(at.Child("onPodConditions"), rule.OnPodConditions) {
		at.Child("type").Is(string(pattern.Type), check.QualifiedName)
		check.NeedOneOf(at.Child("status"), pattern.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
	}
}

func validateExitCodes(at check.Field, codes *batchv1.PodFailurePolicyOnExitCodesRequirement, pod *corev1.PodSpec) {
	check.NeedOneOf(at.Child("operator"), codes.Operator,
		batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
	if name := codes.ContainerName; name != nil {
		named := func(c corev1.Container) bool { return c.Name == *name }
		at.Child("containerName").Must(slices.ContainsFunc(pod.Containers, named) ||
			slices.ContainsFunc(pod.InitContainers, named),
			*name, "must be one of the container or initContainer names in the pod template")
	}
	at = at.Child("values")
	at.Must(len(codes.Values) > 0, codes.Values, "at least one value is required")
	at.MaxItems(len(codes.Values), 255)
	at.Must(slices.IsSorted(codes.Values), codes.Values, "must be ordered")
	seen := check.Unique[int32]{}
	for at, code := range check.Each(at, codes.Values) {
		at.Must(code != 0 || codes.Operator != batchv1.PodFailurePolicyOnExitCodesOpIn, code, "must not be 0 for the In operator")
		seen.Add(at, code)
	}
}

func validateSuccessRules(at check.Field, rules []batchv1.SuccessPolicyRule, completions int32) {
	at.Require(len(rules) > 0)
	at.MaxItems(len(rules), maxRules)
	for at, rule := range check.Each(at, rules) {
		if rule.SucceededIndexes == nil && rule.SucceededCount == nil {
			at.Required("at least one of succeededCount or succeededIndexes must be specified")
		}
		candidates := completions
		if text := rule.SucceededIndexes; text != nil {
			at.Child("succeededIndexes").MaxBytes(len(*text), 64<<10)
			candidates = validateIndexes(at.Child("succeededIndexes"), *text, completions).count()
		}
		check.MinIfSet(at.Child("succeededCount"), rule.SucceededCount, 0)
		atMost(at.Child("succeededCount"), rule.SucceededCount, min(candidates, completions))
	}
}
