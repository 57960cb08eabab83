package rbac

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// maxCompared bounds a comparison, which spells out every combination of a rule's groups, resources,
// names and verbs: a small request could stand for billions.
const maxCompared = 100_000

// ConfirmHeld fails unless a user holds all the rules in a namespace, or in the whole cluster for "".
func (p *Policy) ConfirmHeld(who user.Info, namespace string, rules []rbacv1.PolicyRule) error {
	if combinations(rules) > maxCompared {
		return fmt.Errorf(
			"rules that amount to more than %d permissions can be granted only with the escalate or bind verb", maxCompared)
	}
	held, missing := p.Held(who, namespace)
	covered, lacking := validation.Covers(held, rules)
	if covered {
		return nil
	}
	refusal := fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held:\n%s",
		who.GetName(), who.GetGroups(), describe(lacking))
	return errors.Join(append([]error{refusal}, missing...)...)
}

// Referenced returns the rules of the role that a binding in a namespace names.
func (p *Policy) Referenced(ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	return p.rulesOf(roleKey(ref, namespace))
}

// combinations counts in floating point, which cannot overflow.
func combinations(rules []rbacv1.PolicyRule) (n float64) {
	for _, rule := range rules {
		targets := float64(len(rule.APIGroups)) * float64(len(rule.Resources)) * float64(max(len(rule.ResourceNames), 1))
		n += (targets + float64(len(rule.NonResourceURLs))) * float64(max(len(rule.Verbs), 1))
	}
	return n
}

// describe gives one line for each target, with all its verbs.
func describe(rules []rbacv1.PolicyRule) string {
	verbs := map[string][]string{}
	for _, rule := range rules {
		target := fmt.Sprintf("APIGroups:%q, Resources:%q", rule.APIGroups, rule.Resources)
		if len(rule.NonResourceURLs) > 0 {
			target = fmt.Sprintf("NonResourceURLs:%q", rule.NonResourceURLs)
		} else if len(rule.ResourceNames) > 0 {
			target += fmt.Sprintf(", ResourceNames:%q", rule.ResourceNames)
		}
		verbs[target] = append(verbs[target], rule.Verbs...)
	}
	var lines []string
	for target, verbs := range verbs {
		lines = append(lines, fmt.Sprintf("{%s, Verbs:%q}", target, verbs))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
