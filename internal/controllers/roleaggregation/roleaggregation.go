// Package roleaggregation implements the controller that fills in the rules of ClusterRoles with an aggregationRule.
package roleaggregation

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller fills each aggregated ClusterRole with the rules of those that it selects.
var Controller = control.Controller[*rbacv1.ClusterRole]{
	Identity: control.Identity{Name: "clusterrole-aggregation", FieldManager: "clusterrole-aggregation-controller"},
	For:      kinds.ClusterRoles,
	Uses:     []control.Access{kinds.ClusterRoles.Read(control.Update, control.Escalate)},
	When:     func(role *rbacv1.ClusterRole) bool { return role.AggregationRule != nil },
	Plan:     plan,
}

func plan(v control.View, role *rbacv1.ClusterRole) (p control.Plan[*rbacv1.ClusterRole]) {
	var rules []rbacv1.PolicyRule
	for _, source := range sources(v, role, map[string]bool{role.Name: true}) {
		for _, rule := range source.Rules {
			if !slices.ContainsFunc(rules, func(have rbacv1.PolicyRule) bool {
				return equality.Semantic.DeepEqual(have, rule)
			}) {
				rules = append(rules, rule)
			}
		}
	}
	if !equality.Semantic.DeepEqual(rules, role.Rules) {
		p.Add(kinds.ClusterRoles.Update(role, func(role *rbacv1.ClusterRole) { role.Rules = rules }))
		p.Why = "the selected roles have other rules"
	}
	return p
}

// sources returns the roles without an aggregationRule that a role selects, directly or through other aggregated roles.
// It ignores the stored rules of aggregated roles: two that select each other would keep a withdrawn rule alive for
// ever.
func sources(v control.View, role *rbacv1.ClusterRole, seen map[string]bool) (plain []*rbacv1.ClusterRole) {
	for _, matching := range role.AggregationRule.ClusterRoleSelectors {
		selector, err := metav1.LabelSelectorAsSelector(&matching)
		if err != nil {
			continue // validation refuses such a selector
		}
		for _, selected := range kinds.ClusterRoles.List(v, "", selector) {
			if seen[selected.Name] {
				continue
			}
			seen[selected.Name] = true
			if selected.AggregationRule == nil {
				plain = append(plain, selected)
			} else {
				plain = append(plain, sources(v, selected, seen)...)
			}
		}
	}
	return plain
}
