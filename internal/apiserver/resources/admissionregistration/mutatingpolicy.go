package admissionregistration

import (
	"cmp"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var mutatingPolicies = &registry.Kind[*admissionregistrationv1.MutatingAdmissionPolicy]{
	Resource:           "mutatingadmissionpolicies",
	Categories:         categories,
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	PlainFinalizers:    true,
	Default: func(p *admissionregistrationv1.MutatingAdmissionPolicy) {
		p.Spec.FailurePolicy = cmp.Or(p.Spec.FailurePolicy, new(admissionregistrationv1.Fail))
		defaultMatch(p.Spec.MatchConstraints)
	},
	Generation: func(p, old *admissionregistrationv1.MutatingAdmissionPolicy) bool {
		return !equality.Semantic.DeepEqual(p.Spec, old.Spec)
	},
	Validate: check.Rules(validateMutatingPolicy),
	Columns: []registry.Column[*admissionregistrationv1.MutatingAdmissionPolicy]{
		registry.Number("Mutations", "How many mutations it has.",
			func(p *admissionregistrationv1.MutatingAdmissionPolicy) int { return len(p.Spec.Mutations) }),
		paramKindColumn(mutatingParamKind),
		registry.Age[*admissionregistrationv1.MutatingAdmissionPolicy](),
	},
	Routes: guardParamKind(mutatingParamKind),
}

var mutatingBindings = &registry.Kind[*admissionregistrationv1.MutatingAdmissionPolicyBinding]{
	Resource:           "mutatingadmissionpolicybindings",
	Categories:         categories,
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	PlainFinalizers:    true,
	Default:            func(b *admissionregistrationv1.MutatingAdmissionPolicyBinding) { defaultMatch(b.Spec.MatchResources) },
	Generation: func(b, old *admissionregistrationv1.MutatingAdmissionPolicyBinding) bool {
		return !equality.Semantic.DeepEqual(b.Spec, old.Spec)
	},
	Validate: check.Rules(func(at check.Field, b *admissionregistrationv1.MutatingAdmissionPolicyBinding) {
		validateBinding(at.Child("spec"), b.Spec)
		check.IfSet(at.Child("spec", "matchResources"), b.Spec.MatchResources, refuseDeletes)
	}),
	Columns: bindingColumns(mutatingBinding),
	Routes:  guardParamRef(mutatingBinding, mutatingParamKind),
}

func mutatingParamKind(p *admissionregistrationv1.MutatingAdmissionPolicy) *admissionregistrationv1.ParamKind {
	return p.Spec.ParamKind
}

func mutatingBinding(b *admissionregistrationv1.MutatingAdmissionPolicyBinding) binding {
	return b.Spec
}

func validateMutatingPolicy(at check.Field, p *admissionregistrationv1.MutatingAdmissionPolicy) {
	at, spec := at.Child("spec"), &p.Spec
	validatePolicy(at, spec.FailurePolicy, spec.ParamKind, spec.MatchConstraints, spec.MatchConditions)
	check.IfSet(at.Child("matchConstraints"), spec.MatchConstraints, refuseDeletes)
	check.NeedOneOf(at.Child("reinvocationPolicy"), spec.ReinvocationPolicy,
		admissionregistrationv1.IfNeededReinvocationPolicy, admissionregistrationv1.NeverReinvocationPolicy)
	expressions := validateVariables(at.Child("variables"), spec.Variables, spec.ParamKind != nil)
	expressions.declared.HasPatchTypes = true
	at.Child("mutations").Require(len(spec.Mutations) > 0)
	for at, mutation := range check.Each(at.Child("mutations"), spec.Mutations) {
		validateMutation(at, mutation, expressions)
	}
}

func validateMutation(at check.Field, m admissionregistrationv1.Mutation, expressions scope) {
	jsonPatch, apply := at.Child("jsonPatch"), at.Child("applyConfiguration")
	switch m.PatchType {
	case admissionregistrationv1.PatchTypeJSONPatch:
		if jsonPatch.Require(m.JSONPatch != nil) {
			expressions.need(jsonPatch.Child("expression"), &patch.JSONPatchCondition{Expression: m.JSONPatch.Expression})
		}
		apply.Must(m.ApplyConfiguration == nil, m.ApplyConfiguration, "must not be specified when patchType is JSONPatch")
	case admissionregistrationv1.PatchTypeApplyConfiguration:
		if apply.Require(m.ApplyConfiguration != nil) {
			expressions.need(apply.Child("expression"),
				&patch.ApplyConfigurationCondition{Expression: m.ApplyConfiguration.Expression})
		}
		jsonPatch.Must(m.JSONPatch == nil, m.JSONPatch, "must not be specified when patchType is ApplyConfiguration")
	default:
		check.NeedOneOf(at.Child("patchType"), m.PatchType,
			admissionregistrationv1.PatchTypeApplyConfiguration, admissionregistrationv1.PatchTypeJSONPatch)
	}
}

// refuseDeletes holds because a delete brings no object to mutate.
func refuseDeletes(at check.Field, match *admissionregistrationv1.MatchResources) {
	for _, rule := range match.ResourceRules {
		for _, operation := range rule.Operations {
			check.NeedOneOf(at.Child("resourceRules", "operations"), operation,
				admissionregistrationv1.OperationAll, admissionregistrationv1.Connect,
				admissionregistrationv1.Create, admissionregistrationv1.Update)
		}
	}
}
