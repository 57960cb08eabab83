package rbac

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var roles = &registry.Kind[*rbacv1.Role]{
	Resource:       "roles",
	CreateOnUpdate: true,
	ValidName:      validName,
	Validate:       check.Rules(func(at check.Field, role *rbacv1.Role) { validateRules(at, role.Rules, true) }),
	Columns:        roleColumns[*rbacv1.Role](),
	Routes:         guarded(func(w writer, role, _ *rbacv1.Role) error { return w.mayDefine(role.Rules, false) }),
	Start: func(ctx context.Context, s *registry.Storage[*rbacv1.Role]) error {
		return restore(ctx, s, s.Env.DefaultRoles.Roles, func(role, want *rbacv1.Role) {
			role.Rules = withRules(role.Rules, want.Rules)
		})
	},
}

var clusterRoles = &registry.Kind[*rbacv1.ClusterRole]{
	Resource:       "clusterroles",
	ClusterScoped:  true,
	CreateOnUpdate: true,
	ValidName:      validName,
	Validate:       check.Rules(validateClusterRole),
	Columns:        roleColumns[*rbacv1.ClusterRole](),
	Routes: guarded(func(w writer, role, old *rbacv1.ClusterRole) error {
		return w.mayDefine(role.Rules, role.AggregationRule != nil || old != nil && old.AggregationRule != nil)
	}),
	Start: func(ctx context.Context, s *registry.Storage[*rbacv1.ClusterRole]) error {
		return restore(ctx, s, s.Env.DefaultRoles.ClusterRoles, repairClusterRole)
	},
}

// validName takes whatever fits into a URL, such as "system:node".
func validName(name string, _ bool) []string { return content.IsPathSegmentName(name) }

func validateClusterRole(at check.Field, role *rbacv1.ClusterRole) {
	validateRules(at, role.Rules, false)
	if role.AggregationRule == nil {
		return
	}
	at, selectors := at.Child("aggregationRule", "clusterRoleSelectors"), role.AggregationRule.ClusterRoleSelectors
	if len(selectors) == 0 {
		at.Required("at least one clusterRoleSelector required if aggregationRule is non-nil")
	}
	for at, selector := range check.Each(at, selectors) {
		at.Selector(&selector)
		_, err := metav1.LabelSelectorAsSelector(&selector)
		at.Must(err == nil, selector, "invalid label selector.")
	}
}

func validateRules(at check.Field, rules []rbacv1.PolicyRule, namespaced bool) {
	for at, rule := range check.Each(at.Child("rules"), rules) {
		if len(rule.Verbs) == 0 {
			at.Child("verbs").Required("verbs must contain at least one value")
		}
		if urls := rule.NonResourceURLs; len(urls) > 0 {
			at := at.Child("nonResourceURLs")
			at.Must(!namespaced, urls, "namespaced rules cannot apply to non-resource URLs")
			at.Must(len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) == 0, urls,
				"rules cannot apply to both regular resources and non-resource URLs")
			continue
		}
		if len(rule.APIGroups) == 0 {
			at.Child("apiGroups").Required("resource rules must supply at least one api group")
		}
		if len(rule.Resources) == 0 {
			at.Child("resources").Required("resource rules must supply at least one resource")
		}
	}
}

func roleColumns[T registry.Object]() []registry.Column[T] {
	return []registry.Column[T]{registry.Text("Created At", "When the role was created.", func(role T) string {
		return role.GetCreationTimestamp().UTC().Format(time.RFC3339)
	}).Typed("date")}
}
