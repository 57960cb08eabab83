package admission

import (
	"context"
	"maps"
	"slices"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// policies hands the library's dispatcher the stored policies P that match a request, each with its
// bindings B and compiled to an E. The library's own source of policies looks for changes once a second.
type policies[P storedObject, B registry.Object, E generic.Evaluator] struct {
	env        *Env
	matcher    *matching.Matcher
	dispatcher generic.Dispatcher[generic.PolicyHook[P, B, E]]
	policy     func(P) generic.PolicyAccessor
	binding    func(B) generic.BindingAccessor
	compile    func(P) (E, error)

	mu       sync.Mutex
	compiled map[P]func() (E, error)
}

func (s *policies[P, B, E]) apply(ctx context.Context, r request) error {
	stored := registry.List[P](s.env.Cache, "")
	if len(stored) == 0 || exemptFromPolicies(r) {
		return nil
	}
	bindings := map[string][]B{}
	for _, binding := range registry.List[B](s.env.Cache, "") {
		name := s.binding(binding).GetPolicyName().Name
		bindings[name] = append(bindings[name], binding)
	}
	var hooks []generic.PolicyHook[P, B, E]
	for _, policy := range stored {
		hook := generic.PolicyHook[P, B, E]{Policy: policy, Bindings: bindings[policy.GetName()]}
		if len(hook.Bindings) == 0 || !s.mayMatch(r, policy) {
			continue
		}
		hook.Evaluator, hook.ConfigurationError = s.evaluator(policy, stored)()
		if kind := s.policy(policy).GetParamKind(); kind != nil && hook.ConfigurationError == nil {
			hook.ParamInformer, hook.ParamScope, hook.ConfigurationError = findParams(ctx, s.env, kind)
		}
		hooks = append(hooks, hook)
	}
	if len(hooks) == 0 {
		return nil
	}
	return s.dispatcher.Dispatch(ctx, r.Attributes, r.interfaces, hooks)
}

// mayMatch leaves an error to the dispatcher, which meets it again and knows the failure policy.
func (s *policies[P, B, E]) mayMatch(r request, policy P) bool {
	matches, _, _, err := generic.NewPolicyMatcher(s.matcher).DefinitionMatches(r.Attributes, r.interfaces, s.policy(policy))
	return matches || err != nil
}

// evaluator compiles each version of a policy once, and forgets the versions that are no longer stored.
func (s *policies[P, B, E]) evaluator(policy P, stored []P) func() (E, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compiled[policy] == nil {
		maps.DeleteFunc(s.compiled, func(p P, _ func() (E, error)) bool { return !slices.Contains(stored, p) })
		s.compiled[policy] = sync.OnceValues(func() (E, error) { return s.compile(policy) })
	}
	return s.compiled[policy]
}

// exemptFromPolicies keeps a bad policy from blocking its own repair, or the checking of credentials.
func exemptFromPolicies(r request) bool {
	switch resource := r.resource(); resource.Group {
	case authenticationv1.GroupName, authorizationv1.GroupName:
		return true
	case admissionregistrationv1.GroupName:
		return resource.Resource != "mutatingwebhookconfigurations" && resource.Resource != "validatingwebhookconfigurations"
	}
	return false
}

// A policyCompiler compiles the expressions of one policy, which can all use its variables.
type policyCompiler struct {
	*plugincel.CompositedCompiler
	inScope plugincel.OptionalVariableDeclarations
}

func newPolicyCompiler(
	params *admissionregistrationv1.ParamKind, variables []admissionregistrationv1.Variable,
) (policyCompiler, error) {
	quantitycel.Limit()
	composited, err := plugincel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	if err != nil {
		return policyCompiler{}, err
	}
	c := policyCompiler{composited, plugincel.OptionalVariableDeclarations{HasParams: params != nil, HasAuthorizer: true}}
	for _, v := range variables {
		c.CompileAndStoreVariable(&validating.Variable{
			Name: v.Name, Expression: v.Expression,
		}, c.inScope, environment.StoredExpressions)
	}
	return c, nil
}

func (c policyCompiler) conditions(expressions []plugincel.ExpressionAccessor) plugincel.ConditionEvaluator {
	return c.CompileCondition(expressions, c.inScope, environment.StoredExpressions)
}

func (c policyCompiler) matcher(
	policy generic.PolicyAccessor, conditions []admissionregistrationv1.MatchCondition,
) matchconditions.Matcher {
	if len(conditions) == 0 {
		return nil
	}
	var expressions []plugincel.ExpressionAccessor
	for _, condition := range conditions {
		expressions = append(expressions, (*matchconditions.MatchCondition)(&condition))
	}
	return matchconditions.NewMatcher(c.conditions(expressions),
		policy.GetFailurePolicy(), "policy", "validate", policy.GetName())
}
