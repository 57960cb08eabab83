package secretmakers

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// The rights are read from the roles. A SubjectAccessReview could not be watched, and would not tell a rule that names a
// resource from one for all resources.
var (
	roles               = control.Namespaced[*rbacv1.Role](rbacv1.SchemeGroupVersion, "roles")
	roleBindings        = control.Namespaced[*rbacv1.RoleBinding](rbacv1.SchemeGroupVersion, "rolebindings")
	clusterRoleBindings = control.ClusterScoped[*rbacv1.ClusterRoleBinding](rbacv1.SchemeGroupVersion, "clusterrolebindings")
)

type rules []rbacv1.PolicyRule

func (r rules) createSecrets() bool {
	covered, _ := validation.Covers(r, []rbacv1.PolicyRule{{
		Verbs: []string{"create"}, APIGroups: []string{corev1.GroupName}, Resources: []string{"secrets"},
	}})
	return covered
}

// A grant gives rules to the service accounts of a namespace that have a name. Either is "" for all.
type grant struct {
	namespace, account string
	rules              rules
}

type grants []grant

func (g grant) isFor(pod *corev1.Pod) bool {
	return cmp.Or(g.namespace, pod.Namespace) == pod.Namespace && cmp.Or(g.account, accountOf(pod)) == accountOf(pod)
}

// grantsIn returns what service accounts may do in a namespace. Given a Pod, it reads only the roles of that one.
func grantsIn(v control.View, namespace string, only *corev1.Pod) (all grants) {
	add := func(role rbacv1.RoleRef, subjects []rbacv1.Subject) {
		for _, subject := range subjects {
			if g, applies := grantTo(subject, namespace); applies && (only == nil || g.isFor(only)) {
				g.rules = rulesOfRole(v, role, namespace)
				all = append(all, g)
			}
		}
	}
	for _, binding := range roleBindings.List(v, namespace, labels.Everything()) {
		add(binding.RoleRef, binding.Subjects)
	}
	for _, binding := range clusterRoleBindings.List(v, "", labels.Everything()) {
		add(binding.RoleRef, binding.Subjects)
	}
	return all
}

func grantTo(subject rbacv1.Subject, namespace string) (g grant, toAccounts bool) {
	switch {
	case subject.Kind == rbacv1.ServiceAccountKind:
		return grant{namespace: cmp.Or(subject.Namespace, namespace), account: subject.Name}, true
	case subject.Kind == rbacv1.UserKind:
		namespace, account, err := serviceaccount.SplitUsername(subject.Name)
		return grant{namespace: namespace, account: account}, err == nil
	case subject.Name == serviceaccount.AllServiceAccountsGroup || subject.Name == user.AllAuthenticated:
		return grant{}, true
	}
	g.namespace, toAccounts = strings.CutPrefix(subject.Name, serviceaccount.ServiceAccountGroupPrefix)
	return g, toAccounts && g.namespace != ""
}

func rulesOfRole(v control.View, ref rbacv1.RoleRef, namespace string) rules {
	if ref.Kind == roles.Kind {
		if role, found := roles.Get(v, namespace, ref.Name); found {
			return role.Rules
		}
	} else if role, found := kinds.ClusterRoles.Get(v, "", ref.Name); found {
		return role.Rules
	}
	return nil
}

func (all grants) rulesOf(pod *corev1.Pod) (granted rules) {
	if !hasToken(pod) {
		return nil
	}
	for _, g := range all {
		if g.isFor(pod) {
			granted = append(granted, g.rules...)
		}
	}
	return granted
}

// byName leaves out what is granted to whole groups of accounts, which says nothing about any one program.
func (all grants) byName() grants {
	return slices.DeleteFunc(slices.Clone(all), func(g grant) bool { return g.account == "" })
}

// homesOfCreators returns the namespaces of the accounts that may create Secrets. If all may, it has the given one.
func (all grants) homesOfCreators(namespace string) (homes []string) {
	for _, g := range all {
		if g.rules.createSecrets() {
			homes = append(homes, cmp.Or(g.namespace, namespace))
		}
	}
	slices.Sort(homes)
	return slices.Compact(homes)
}

func accountOf(pod *corev1.Pod) string { return cmp.Or(pod.Spec.ServiceAccountName, "default") }

// hasToken reports whether the Pod can use its account's rights.
func hasToken(pod *corev1.Pod) bool {
	isToken := func(source corev1.VolumeProjection) bool { return source.ServiceAccountToken != nil }
	return ptr.Deref(pod.Spec.AutomountServiceAccountToken, true) ||
		slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
			return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isToken)
		})
}
