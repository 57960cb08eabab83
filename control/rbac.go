package control

import (
	"maps"
	"path"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// ClusterRole returns a role with just the rights that [Run] needs for the same arguments. It has its kind set, so that
// it can be printed as a manifest.
//
// With Options.Namespaces it has only the rules for cluster-scoped kinds, and [Roles] has the rest. If there is no such
// kind it has no rules, and is not needed.
func ClusterRole(name string, opts Options, runners ...Runner) *rbacv1.ClusterRole {
	uses := slices.Concat(declared(runners), leaseAccess(opts))
	if len(opts.Namespaces) > 0 {
		uses = slices.DeleteFunc(uses, func(access Access) bool { return access.Resource.Namespaced })
	}
	return &rbacv1.ClusterRole{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Rules:      rulesFor(uses),
	}
}

// Roles returns the roles that [Run] needs in single namespaces, sorted by namespace, and none without
// Options.Namespaces. Each of those namespaces gets one. So do that of the Lease, and "default" if a controller is for
// a cluster-scoped kind, whose events go there. The rights to cluster-scoped kinds are in the [ClusterRole].
func Roles(name string, opts Options, runners ...Runner) []*rbacv1.Role {
	if len(opts.Namespaces) == 0 {
		return nil
	}
	uses := map[string][]Access{}
	for _, runner := range runners {
		if c := runner.untyped(); c.Loop == nil && !c.For.Namespaced && c.For != object.WholeCluster {
			uses[metav1.NamespaceDefault] = []Access{eventAccess}
		}
	}
	namespaced := slices.DeleteFunc(declared(runners), func(access Access) bool { return !access.Resource.Namespaced })
	for _, namespace := range opts.Namespaces {
		uses[namespace] = namespaced
	}
	if opts.Lease.Name != "" {
		uses[opts.Lease.Namespace] = slices.Concat(uses[opts.Lease.Namespace], leaseAccess(opts))
	}
	var roles []*rbacv1.Role
	for _, namespace := range slices.Sorted(maps.Keys(uses)) {
		roles = append(roles, &rbacv1.Role{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "Role"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
			Rules:      rulesFor(uses[namespace]),
		})
	}
	return roles
}

var eventAccess = Access{Resource: events.Resource, Verbs: []Verb{Create, Patch}}

// declared returns all that the runners use, and the writing of their events.
func declared(runners []Runner) []Access {
	all := []Access{eventAccess}
	for _, runner := range runners {
		_, uses := runner.Describe()
		all = append(all, uses...)
	}
	return all
}

func leaseAccess(opts Options) []Access {
	if opts.Lease.Name == "" {
		return nil
	}
	leases := Resource{GroupVersionResource: coordinationv1.SchemeGroupVersion.WithResource("leases"), Namespaced: true}
	return []Access{
		{Resource: leases, Verbs: []Verb{Create}}, // RBAC cannot narrow a create to a name
		{Resource: leases, Verbs: []Verb{object.Get, object.Watch, Update}, Names: []string{opts.Lease.Name}},
	}
}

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
			i = len(rules)
			rules = append(rules, rbacv1.PolicyRule{
				APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: access.Names,
			})
		}
		for _, verb := range access.Verbs {
			if !slices.Contains(rules[i].Verbs, string(verb)) {
				rules[i].Verbs = append(rules[i].Verbs, string(verb))
			}
		}
	}
	return rules
}
