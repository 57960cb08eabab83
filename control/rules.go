package control

import (
	"path"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The verbs with which a controller can write roles and bindings that give more than it holds itself.
const (
	Escalate Verb = "escalate"
	Bind     Verb = "bind"
)

func rulesFor(uses []Access) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	for _, access := range uses {
		if len(access.Verbs) == 0 {
			continue
		}
		group, resource := access.Resource.Group, path.Join(access.Resource.Resource, access.Subresource)
		i := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == group && r.Resources[0] == resource && slices.Equal(r.ResourceNames, access.Names)
		})
		if i < 0 {
			i, rules = len(rules), append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: access.Names})
		}
		for _, verb := range access.Verbs {
			if !slices.Contains(rules[i].Verbs, string(verb)) {
				rules[i].Verbs = append(rules[i].Verbs, string(verb))
			}
		}
	}
	return rules
}

// ClusterRole returns a role with just the rights that [Run] needs for the same arguments. It has its
// kind set, so that it can be printed as a manifest.
func ClusterRole(name string, opts Options, runners ...Runner) *rbacv1.ClusterRole {
	uses := []Access{{Resource: eventKind.Resource, Verbs: []Verb{Create, Patch}}}
	for _, runner := range runners {
		_, declared := runner.Describe()
		uses = append(uses, declared...)
	}
	if opts.Lease.Name != "" {
		leases := Resource{GroupVersionResource: coordinationv1.SchemeGroupVersion.WithResource("leases")}
		uses = append(uses, Access{Resource: leases, Verbs: []Verb{Create}}, // RBAC cannot narrow a create to a name
			Access{Resource: leases, Verbs: []Verb{getVerb, watchVerb, Update}, Names: []string{opts.Lease.Name}})
	}
	return &rbacv1.ClusterRole{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Rules:      rulesFor(uses),
	}
}
