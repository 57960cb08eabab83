package admission

import (
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
)

// validatingAdmissionPolicy refuses, or warns of, what the CEL expressions of a bound policy do not accept.
func validatingAdmissionPolicy(env *Env) plugin {
	matcher := matching.NewMatcher(namespaceLister(env.Cache), env.Client)
	set := &policies[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
		env:        env,
		matcher:    matcher,
		dispatcher: validating.NewDispatcher(env.Authorizer, generic.NewPolicyMatcher(matcher)),
		policy:     validating.NewValidatingAdmissionPolicyAccessor,
		binding:    validating.NewValidatingAdmissionPolicyBindingAccessor,
		compile:    compileValidations,
		compiled:   map[*validating.Policy]func() (validating.Validator, error){},
	}
	return plugin{validate: set.apply}
}

func compileValidations(policy *validating.Policy) (validating.Validator, error) {
	spec := policy.Spec
	compiler, err := newPolicyCompiler(spec.ParamKind, spec.Variables)
	if err != nil {
		return nil, err
	}
	var rules, annotations []plugincel.ExpressionAccessor
	messages := make([]plugincel.ExpressionAccessor, len(spec.Validations)) // nil for a rule without one
	for i, v := range spec.Validations {
		rules = append(rules, &validating.ValidationCondition{Expression: v.Expression, Message: v.Message, Reason: v.Reason})
		if v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	for _, a := range spec.AuditAnnotations {
		annotations = append(annotations, &validating.AuditAnnotationCondition{Key: a.Key, ValueExpression: a.ValueExpression})
	}
	forMessages := compiler
	forMessages.inScope.HasAuthorizer = false
	matcher := compiler.matcher(validating.NewValidatingAdmissionPolicyAccessor(policy), spec.MatchConditions)
	return validating.NewValidator(
		compiler.conditions(rules), matcher, compiler.conditions(annotations),
		forMessages.conditions(messages), spec.FailurePolicy, nil), nil
}
