// Package defaultroles lists the RBAC roles and bindings that every cluster has. The API server restores them at each
// start, and "setpoint why" reports those that are missing.
package defaultroles

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
)

// Set is the roles and bindings that the server restores at each start.
type Set struct {
	ClusterRoles        []*rbacv1.ClusterRole
	ClusterRoleBindings []*rbacv1.ClusterRoleBinding
	Roles               []*rbacv1.Role
	RoleBindings        []*rbacv1.RoleBinding

	features features.Set
}

// A Component is a part of the control plane, with all that it may do.
type Component struct {
	// Name is that of its service account in kube-system. The account need not exist.
	Name  string
	Rules []rbacv1.PolicyRule
}

// ComponentPrefix starts the names of the components' roles and bindings.
const ComponentPrefix = "system:controller:"

// New returns upstream's default roles and bindings, those that let nodes join, and one of each for every component.
func New(components []Component, set features.Set) *Set {
	s := &Set{features: set}
	s.addUserRoles()
	s.addSystemRoles()
	s.addNamespacedRoles()
	s.addNodeBindings()
	for _, c := range components {
		s.clusterRole(ComponentPrefix+c.Name, c.Rules...)
		s.bind(ComponentPrefix+c.Name, systemAccount(c.Name))
	}
	return s
}

// Common returns those that every version has, by their names.
func Common(components []Component) *Set {
	return New(components, features.MustNew(features.Versions()[0]))
}

// with returns the rule if the features are all on, and otherwise an empty one, which clusterRole leaves out.
func (s *Set) with(rule rbacv1.PolicyRule, needed ...features.Feature) rbacv1.PolicyRule {
	for _, feature := range needed {
		if !s.features.Enabled(feature) {
			return rbacv1.PolicyRule{}
		}
	}
	return rule
}

// words returns a part of a list for allow, if a feature is on or off as given.
func (s *Set) words(list string, feature features.Feature, on bool) string {
	if s.features.Enabled(feature) != on {
		return ""
	}
	return " " + list + " "
}

func builtInMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}

func (s *Set) clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	rules = slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Verbs) == 0 })
	role := &rbacv1.ClusterRole{ObjectMeta: builtInMeta("", name), Rules: rules}
	s.ClusterRoles = append(s.ClusterRoles, role)
	return role
}

// aggregate adds a role that collects others by a label. It starts with their rules, so that it works
// without the controller that keeps it current. The parts come in that controller's order, by name.
func (s *Set) aggregate(name string, parts ...*rbacv1.ClusterRole) *rbacv1.ClusterRole {
	label := rbacv1.GroupName + "/aggregate-to-" + name
	role := s.clusterRole(name)
	role.AggregationRule = &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{label: "true"}}},
	}
	for _, part := range parts {
		part.Labels[label] = "true"
		role.Rules = append(role.Rules, part.Rules...)
	}
	return role
}

// bind binds a ClusterRole under its own name.
func (s *Set) bind(role string, subjects ...rbacv1.Subject) { s.bindAs(role, role, subjects...) }

func (s *Set) bindAs(name, role string, subjects ...rbacv1.Subject) {
	s.ClusterRoleBindings = append(s.ClusterRoleBindings, &rbacv1.ClusterRoleBinding{
		ObjectMeta: builtInMeta("", name), Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	})
}

// systemRole adds a Role in kube-system, and its binding.
func (s *Set) systemRole(role, binding string, rules []rbacv1.PolicyRule, subjects ...rbacv1.Subject) {
	s.Roles = append(s.Roles, &rbacv1.Role{ObjectMeta: builtInMeta(metav1.NamespaceSystem, role), Rules: rules})
	s.RoleBindings = append(s.RoleBindings, &rbacv1.RoleBinding{
		ObjectMeta: builtInMeta(metav1.NamespaceSystem, binding), Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role},
	})
}

func userNamed(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}

func groupNamed(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func systemAccount(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: name}
}

const (
	read      = "get list watch"
	write     = "create delete deletecollection patch update"
	readWrite = "create delete deletecollection get list patch update watch"
)

// allow makes a rule from lists with spaces between their items. The core group is spelt "core".
func allow(verbs, groups, resources string, names ...string) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{
		Verbs: strings.Fields(verbs), APIGroups: strings.Fields(groups),
		Resources: strings.Fields(resources), ResourceNames: names,
	}
	if i := slices.Index(rule.APIGroups, "core"); i >= 0 {
		rule.APIGroups[i] = ""
	}
	return rule
}

func allowPaths(verbs, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(paths)}
}

func rules(list ...rbacv1.PolicyRule) []rbacv1.PolicyRule { return list }

// Everything returns the rules that cover all others.
func Everything() []rbacv1.PolicyRule { return rules(allow("*", "*", "*"), allowPaths("*", "*")) }
