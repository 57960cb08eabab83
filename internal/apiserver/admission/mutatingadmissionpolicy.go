package admission

import (
	"context"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/setpoint/setpoint/internal/api/features"
)

// mutatingAdmissionPolicy applies the patches that the CEL expressions of a bound policy produce.
func mutatingAdmissionPolicy(env *Env) plugin {
	if !env.Features.Enabled(features.MutatingAdmissionPolicy) {
		return plugin{}
	}
	matcher := matching.NewMatcher(namespaceLister(env.Cache), env.Client)
	set := &policies[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
		env:        env,
		matcher:    matcher,
		dispatcher: mutating.NewDispatcher(env.Authorizer, matcher, newSchemas(env)),
		policy:     mutating.NewMutatingAdmissionPolicyAccessor,
		binding:    mutating.NewMutatingAdmissionPolicyBindingAccessor,
		compile:    compileMutations,
		compiled:   map[*mutating.Policy]func() (mutating.PolicyEvaluator, error){},
	}
	return plugin{mutate: func(ctx context.Context, r request) error {
		if r.GetOperation() == admission.Delete {
			return nil
		}
		return set.apply(ctx, r)
	}}
}

func compileMutations(policy *mutating.Policy) (mutating.PolicyEvaluator, error) {
	compiler, err := newPolicyCompiler(policy.Spec.ParamKind, policy.Spec.Variables)
	if err != nil {
		return mutating.PolicyEvaluator{}, err
	}
	evaluator := mutating.PolicyEvaluator{
		CompositedCompiler: compiler.CompositedCompiler,
		Matcher:            compiler.matcher(mutating.NewMutatingAdmissionPolicyAccessor(policy), policy.Spec.MatchConditions),
	}
	compiler.inScope.HasPatchTypes = true
	for _, m := range policy.Spec.Mutations {
		switch {
		case m.JSONPatch != nil:
			expression := &patch.JSONPatchCondition{Expression: m.JSONPatch.Expression}
			evaluator.Mutators = append(evaluator.Mutators,
				patch.NewJSONPatcher(
					compiler.CompileMutatingEvaluator(expression, compiler.inScope, environment.StoredExpressions)))
		case m.ApplyConfiguration != nil:
			expression := &patch.ApplyConfigurationCondition{Expression: m.ApplyConfiguration.Expression}
			evaluator.Mutators = append(evaluator.Mutators,
				patch.NewApplyConfigurationPatcher(
					compiler.CompileMutatingEvaluator(expression, compiler.inScope, environment.StoredExpressions)))
		}
	}
	for i, mutator := range evaluator.Mutators {
		evaluator.Mutators[i] = checkedPatcher{mutator}
	}
	return evaluator, nil
}
