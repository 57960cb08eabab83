package rbac

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BuiltIn is the roles and bindings that the server restores at each start.
type BuiltIn struct {
	ClusterRoles        []*rbacv1.ClusterRole
	ClusterRoleBindings []*rbacv1.ClusterRoleBinding
	Roles               []*rbacv1.Role
	RoleBindings        []*rbacv1.RoleBinding
}

// A Component is a part of the control plane, with all that it may do.
type Component struct {
	// Name is that of its service account in kube-system. The account need not exist.
	Name  string
	Rules []rbacv1.PolicyRule
}

// ComponentPrefix starts the names of the components' roles and bindings.
const ComponentPrefix = "system:controller:"

// NewBuiltIn returns upstream's default roles and bindings, those that let nodes join, and one of each for every component.
func NewBuiltIn(components []Component) *BuiltIn {
	b := &BuiltIn{}
	b.addUserRoles()
	b.addSystemRoles()
	b.addNamespacedRoles()
	b.addNodeBindings()
	for _, c := range components {
		b.clusterRole(ComponentPrefix+c.Name, c.Rules...)
		b.bind(ComponentPrefix+c.Name, systemAccount(c.Name))
	}
	return b
}

func builtInMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}

func (b *BuiltIn) clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{ObjectMeta: builtInMeta("", name), Rules: rules}
	b.ClusterRoles = append(b.ClusterRoles, role)
	return role
}

// aggregate adds a role that collects others by a label. It starts with their rules, so that it works
// without the controller that keeps it current. The parts come in that controller's order, by name.
func (b *BuiltIn) aggregate(name string, parts ...*rbacv1.ClusterRole) *rbacv1.ClusterRole {
	label := rbacv1.GroupName + "/aggregate-to-" + name
	role := b.clusterRole(name)
	role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{label: "true"}}}}
	for _, part := range parts {
		part.Labels[label] = "true"
		role.Rules = append(role.Rules, part.Rules...)
	}
	return role
}

// bind binds a ClusterRole under its own name.
func (b *BuiltIn) bind(role string, subjects ...rbacv1.Subject) { b.bindAs(role, role, subjects...) }

func (b *BuiltIn) bindAs(name, role string, subjects ...rbacv1.Subject) {
	b.ClusterRoleBindings = append(b.ClusterRoleBindings, &rbacv1.ClusterRoleBinding{
		ObjectMeta: builtInMeta("", name), Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	})
}

// systemRole adds a Role in kube-system, and its binding.
func (b *BuiltIn) systemRole(role, binding string, rules []rbacv1.PolicyRule, subjects ...rbacv1.Subject) {
	b.Roles = append(b.Roles, &rbacv1.Role{ObjectMeta: builtInMeta(metav1.NamespaceSystem, role), Rules: rules})
	b.RoleBindings = append(b.RoleBindings, &rbacv1.RoleBinding{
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
	rule := rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: strings.Fields(groups), Resources: strings.Fields(resources), ResourceNames: names}
	if i := slices.Index(rule.APIGroups, "core"); i >= 0 {
		rule.APIGroups[i] = ""
	}
	return rule
}

func allowPaths(verbs, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(paths)}
}

func rules(list ...rbacv1.PolicyRule) []rbacv1.PolicyRule { return list }
