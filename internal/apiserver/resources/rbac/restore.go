package rbac

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// restore creates the built-in objects that are missing, and repairs those that have not opted out.
// It writes nothing if all is well.
func restore[T registry.Object](
	ctx context.Context, s *registry.Storage[T], builtIn []T, repair func(obj, want T),
) (failures error) {
	ctx = request.WithUser(ctx, &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}})
	for _, want := range builtIn {
		stored, found := registry.Get[T](s.Env.Cache, want.GetNamespace(), want.GetName())
		if !found || stored.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] == "false" {
			continue
		}
		_, err := s.Edit(request.WithNamespace(ctx, want.GetNamespace()), want.GetName(), nil, nil, func(obj T) error {
			obj.SetLabels(labels.Merge(want.GetLabels(), obj.GetLabels()))
			obj.SetAnnotations(labels.Merge(want.GetAnnotations(), obj.GetAnnotations()))
			repair(obj, want)
			return nil
		})
		if err != nil {
			failures = errors.Join(failures,
				fmt.Errorf("restoring %s %s: %w", s.SingularQualifiedResource.Resource, want.GetName(), err))
		}
	}
	return errors.Join(failures, s.Ensure(ctx, builtIn...))
}

func repairClusterRole(role, want *rbacv1.ClusterRole) {
	switch {
	case want.AggregationRule != nil: // its rules follow from its parts, which may have opted out
		if role.AggregationRule == nil {
			role.AggregationRule = &rbacv1.AggregationRule{}
		}
		role.AggregationRule.ClusterRoleSelectors = union(
			role.AggregationRule.ClusterRoleSelectors, want.AggregationRule.ClusterRoleSelectors)
	case strings.HasPrefix(want.Name, defaultroles.ComponentPrefix): // a component keeps no right that it has stopped declaring
		role.AggregationRule, role.Rules = nil, want.Rules
	default:
		role.AggregationRule, role.Rules = nil, withRules(role.Rules, want.Rules)
	}
}

// withRules adds the wanted rules that are not covered yet.
func withRules(rules, wanted []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for _, rule := range wanted {
		if contains(rules, rule) { // far quicker than Covers
			continue
		}
		if covered, _ := validation.Covers(rules, []rbacv1.PolicyRule{rule}); !covered {
			rules = append(rules, rule)
		}
	}
	return rules
}

// repair keeps added subjects, unless it was another role that they were given.
func (b binding) repair(want binding) {
	if *b.role != *want.role {
		*b.role, *b.subjects = *want.role, nil
	}
	*b.subjects = union(*b.subjects, *want.subjects)
}

func union[T any](items, wanted []T) []T {
	for _, item := range wanted {
		if !contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

func contains[T any](items []T, item T) bool {
	return slices.ContainsFunc(items, func(other T) bool { return reflect.DeepEqual(other, item) })
}
