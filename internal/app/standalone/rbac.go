package standalone

import (
	"maps"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
)

// RBAC returns a ServiceAccount of the given name in kube-system, and the roles and bindings with which
// the process can run as that account.
func (o Options) RBAC(name string) []runtime.Object {
	own := control.ClusterRole(name, control.Options{})
	byAccount := map[string][]control.Runner{}
	leases := map[types.NamespacedName]bool{}
	for _, c := range o.Controllers {
		account := ""
		if o.OwnAccounts {
			account = c.Account
		}
		byAccount[account] = append(byAccount[account], c.Runners...)
		if candidate := o.Elections.Of(c); candidate != nil && !leases[candidate.Lease] {
			leases[candidate.Lease] = true
			own.Rules = merge(own.Rules, control.ClusterRole(name, control.Options{Lease: candidate.Lease}).Rules)
		}
	}
	objects := []runtime.Object{
		&corev1.ServiceAccount{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name},
		},
		own, bindingOf(own, name),
	}
	for _, account := range slices.Sorted(maps.Keys(byAccount)) {
		role := control.ClusterRole(name+":"+account, control.Options{}, byAccount[account]...)
		role.Rules = merge(role.Rules, ownerRules(byAccount[account]))
		if account == "" {
			own.Rules = merge(own.Rules, role.Rules)
			continue
		}
		own.Rules = merge(own.Rules, append(cacheRules(role.Rules), rule("", "serviceaccounts", "create"),
			rbacv1.PolicyRule{
				APIGroups: []string{""}, Resources: []string{"serviceaccounts/token"}, Verbs: []string{"create"},
				ResourceNames: []string{account},
			}))
		objects = append(objects, role, bindingOf(role, account))
	}
	for _, d := range o.requirements() {
		for _, e := range d.evidence {
			search := rule(e.resource.Group, e.resource.Resource, "list")
			if e.name != "" {
				search.ResourceNames = []string{e.name}
			}
			own.Rules = merge(own.Rules, []rbacv1.PolicyRule{search})
		}
	}
	if o.Serving.Port != 0 {
		own.Rules = merge(own.Rules, []rbacv1.PolicyRule{
			rule(authenticationv1.GroupName, "tokenreviews", "create"),
			rule(authorizationv1.GroupName, "subjectaccessreviews", "create"),
			{
				APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch"},
				ResourceNames: []string{authenticationConfigMap},
			},
		})
	}
	return objects
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// cacheRules are what the shared cache needs to read for a controller with these rules.
func cacheRules(rules []rbacv1.PolicyRule) (reads []rbacv1.PolicyRule) {
	for _, r := range rules {
		if slices.Contains(r.Verbs, "watch") {
			reads = append(reads, rule(r.APIGroups[0], r.Resources[0], "list", "watch"))
		}
	}
	return reads
}

// ownerRules are for a cluster with the admission plugin OwnerReferencesPermissionEnforcement, where a
// child may block only an owner whose finalizers its creator may update.
func ownerRules(runners []control.Runner) (rules []rbacv1.PolicyRule) {
	for _, runner := range runners {
		_, uses := runner.Describe()
		if slices.ContainsFunc(uses,
			func(a control.Access) bool { return slices.Contains(a.Verbs, control.Create) && a.Subresource == "" }) {
			planned := uses[0].Resource
			rules = append(rules, rule(planned.Group, planned.Resource+"/finalizers", "update"))
		}
	}
	return rules
}

// merge adds rules that each have one group and one resource.
func merge(rules, more []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for _, add := range more {
		i := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == add.APIGroups[0] && r.Resources[0] == add.Resources[0] &&
				slices.Equal(r.ResourceNames, add.ResourceNames)
		})
		if i < 0 {
			i, rules = len(rules), append(rules, rbacv1.PolicyRule{
				APIGroups: add.APIGroups, Resources: add.Resources, ResourceNames: add.ResourceNames,
			})
		}
		rules[i].Verbs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(rules[i].Verbs, add.Verbs))))
	}
	return rules
}

func bindingOf(role *rbacv1.ClusterRole, account string) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: role.APIVersion, Kind: "ClusterRoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Kind, Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: account}},
	}
}
