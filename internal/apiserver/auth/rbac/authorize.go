package rbac

import (
	"context"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Authorize allows system:masters anything, whatever is stored, and others what their roles list.
// It never denies: RBAC has only permissions.
func (p *Policy) Authorize(_ context.Context, a authorizer.Attributes) (decision authorizer.Decision, reason string, err error) {
	who := a.GetUser()
	if who == nil {
		return authorizer.DecisionNoOpinion, "", nil
	}
	if slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup) {
		return authorizer.DecisionAllow, "", nil
	}
	found, ok, missing := p.search(who, a.GetNamespace(), func(rule *rbacv1.PolicyRule) bool { return allows(rule, a) })
	if ok {
		return authorizer.DecisionAllow, found.reason, nil
	}
	if len(missing) > 0 {
		reason = "RBAC: " + utilerrors.NewAggregate(missing).Error()
	}
	return authorizer.DecisionNoOpinion, reason, nil
}

// Allow reports whether one of the rules covers a request.
func Allow(rules []rbacv1.PolicyRule, a authorizer.Attributes) bool {
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool { return allows(&rule, a) })
}

const wildcard = "*"

func allows(rule *rbacv1.PolicyRule, a authorizer.Attributes) bool {
	if !lists(rule.Verbs, a.GetVerb()) {
		return false
	}
	if !a.IsResourceRequest() {
		return slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool { return matchesPath(pattern, a.GetPath()) })
	}
	return lists(rule.APIGroups, a.GetAPIGroup()) &&
		slices.ContainsFunc(rule.Resources, func(pattern string) bool {
			return matchesResource(pattern, a.GetResource(), a.GetSubresource())
		}) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, a.GetName()))
}

func lists(values []string, value string) bool {
	return slices.Contains(values, value) || slices.Contains(values, wildcard)
}

func matchesPath(pattern, path string) bool {
	return pattern == path ||
		strings.HasSuffix(pattern, wildcard) && strings.HasPrefix(path, strings.TrimRight(pattern, wildcard))
}

// matchesResource knows "*", "pods", "pods/log" and "*/scale". There is no "pods/*".
func matchesResource(pattern, resource, subresource string) bool {
	if pattern == wildcard || subresource == "" {
		return pattern == wildcard || pattern == resource
	}
	parent, child, _ := strings.Cut(pattern, "/")
	return child == subresource && (parent == resource || parent == wildcard)
}
