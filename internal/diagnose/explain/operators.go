package explain

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// This file finds the Pods that operate a kind, by the rights of their service accounts. Few users may read roles, and
// their reports say less without them, so a forbidden read is not recorded here.

var (
	roles        = control.Namespaced[*rbacv1.Role](rbacv1.SchemeGroupVersion, "roles")
	roleBindings = control.Namespaced[*rbacv1.RoleBinding](rbacv1.SchemeGroupVersion, "rolebindings")
)

// operators are the active Pods that have rights to a kind.
type operators struct {
	// writers may update its objects or their status, and watchers may watch them.
	writers, watchers []*corev1.Pod
	// isComplete is false if some roles or Pods could not be read.
	isComplete bool
}

// A binding gives rules to one service account.
type binding struct {
	namespace, account string
	rules              []rbacv1.PolicyRule
}

var writeVerbs = []string{"update", "patch"}

func (b binding) isFor(pod *corev1.Pod) bool {
	return pod.Namespace == b.namespace && cmp.Or(pod.Spec.ServiceAccountName, "default") == b.account
}

// allows counts only the rules that name the API group. One for all groups marks a deployment tool, and not an operator.
func (b binding) allows(verbs []string, group string, resources ...string) bool {
	hasAny := func(list, wanted []string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(wanted, item) })
	}
	return slices.ContainsFunc(b.rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, group) && hasAny(rule.Resources, resources) && hasAny(rule.Verbs, verbs)
	})
}

// objectsIfAllowed lists a collection, and returns nothing if it cannot.
func (s *readCache) objectsIfAllowed(in reader.Collection) []control.Object {
	return s.listFor(query{Collection: in}).take(query{Collection: in})
}

func (s *readCache) canList(in reader.Collection) bool {
	return s.listFor(query{Collection: in}).err == nil
}

func (a *analysis) allBindings() (all []binding, isComplete bool) {
	collections := []reader.Collection{
		{Resource: clusterRoles.Resource}, {Resource: roles.Resource},
		{Resource: clusterRoleBindings.Resource}, {Resource: roleBindings.Resource},
	}
	a.prefetch(collections)
	isComplete = !slices.ContainsFunc(collections, func(in reader.Collection) bool { return !a.canList(in) })
	if a.bindings != nil {
		return a.bindings, isComplete
	}
	type roleName struct{ namespace, name string }
	rules := map[roleName][]rbacv1.PolicyRule{}
	bind := func(namespace string, ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
		role := roleName{name: ref.Name}
		if ref.Kind == roles.Kind {
			role.namespace = namespace
		}
		for _, subject := range subjects {
			if subject.Kind == rbacv1.ServiceAccountKind {
				a.bindings = append(a.bindings, binding{cmp.Or(subject.Namespace, namespace), subject.Name, rules[role]})
			}
		}
	}
	for _, in := range collections { // the roles come first
		for _, obj := range a.objectsIfAllowed(in) {
			switch obj := obj.(type) {
			case *rbacv1.ClusterRole:
				rules[roleName{name: obj.Name}] = obj.Rules
			case *rbacv1.Role:
				rules[roleName{obj.Namespace, obj.Name}] = obj.Rules
			case *rbacv1.ClusterRoleBinding:
				bind("", obj.RoleRef, obj.Subjects)
			case *rbacv1.RoleBinding:
				bind(obj.Namespace, obj.RoleRef, obj.Subjects)
			}
		}
	}
	return a.bindings, isComplete
}

// operatorsOf returns the Pods with rights to a kind. If any may write the status, those that may only write the rest
// of an object are left out.
func (a *analysis) operatorsOf(resource control.Resource) operators {
	if found, asked := a.operators[resource]; asked {
		return found
	}
	bindings, isComplete := a.allBindings()
	podsThatMay := func(verbs []string, resources ...string) (pods []*corev1.Pod, isGranted bool) {
		for _, b := range bindings {
			if !b.allows(verbs, resource.Group, resources...) {
				continue
			}
			in := reader.Collection{Resource: kinds.Pods.Resource, Namespace: b.namespace}
			isGranted, isComplete = true, isComplete && a.canList(in)
			all, _ := typed[*corev1.Pod](a.objectsIfAllowed(in), true)
			pods = append(pods, filter(all, func(pod *corev1.Pod) bool {
				return podstate.Active(pod) && b.isFor(pod) && !slices.Contains(pods, pod)
			})...)
		}
		return pods, isGranted
	}
	plural := resource.Resource
	writers, isGranted := podsThatMay(writeVerbs, plural+"/status", "*/status")
	if !isGranted {
		writers, _ = podsThatMay(writeVerbs, plural)
	}
	watchers, _ := podsThatMay([]string{"watch"}, plural)
	a.operators[resource] = operators{writers, watchers, isComplete}
	return a.operators[resource]
}

// awaitsPods reports whether one of some Pods is unsettled, and waits for those that are.
func (a *analysis) awaitsPods(f *Finding, pods []*corev1.Pod) bool {
	for _, pod := range pods {
		f.waitFor(a.examine(kinds.Pods.Resource, pod))
	}
	return len(f.WaitingFor) > 0
}

func nameOf(obj control.Object) string { return obj.GetNamespace() + "/" + obj.GetName() }
