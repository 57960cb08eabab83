// Package rbac is the RBAC authorizer. It also has the checks that keep users from granting rights that they do not
// hold. The roles that every cluster starts with are in package defaultroles.
package rbac

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

// A Policy is all roles and bindings, indexed so that a decision reads only those of its user. It is an
// inprocess.Subscriber of the four kinds, so a change is in force before its write is acknowledged.
//
// Its mu guards the three maps. Put and Remove take it inside the store's commit, so nothing may call the store while
// holding it. A decision holds the read lock throughout, and so never sees half of a change. A binding has a grant
// under exactly those keys that subjects lists for it. The rules are the store's own, and never change.
type Policy struct {
	mu       sync.RWMutex
	roles    map[key][]rbacv1.PolicyRule
	grants   map[subjectKey][]grant // sorted by binding
	subjects map[key][]subjectKey   // by binding
}

// A key names a role or a binding. The cluster-wide kinds have no namespace.
type key struct{ namespace, name string }

// A subjectKey is a user or a group, in a namespace or in the whole cluster.
type subjectKey struct {
	namespace, name string
	group           bool
}

// A grant is what one binding gives to one subject.
type grant struct {
	binding string
	role    key
	reason  string
}

// NewPolicy returns a Policy that allows nothing, except to system:masters.
func NewPolicy() *Policy {
	return &Policy{roles: map[key][]rbacv1.PolicyRule{}, grants: map[subjectKey][]grant{}, subjects: map[key][]subjectKey{}}
}

// Reset adds the stored objects of one kind. It removes none, because the other three kinds share the maps, and the
// store reports each removal by itself.
func (p *Policy) Reset(objects []runtime.Object, revision uint64) {
	for _, obj := range objects {
		p.Put(obj, revision)
	}
}

// Put adds or replaces a role or a binding.
func (p *Policy) Put(obj runtime.Object, _ uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch obj := obj.(type) {
	case *rbacv1.Role:
		p.roles[keyOf(obj)] = obj.Rules
	case *rbacv1.ClusterRole:
		p.roles[keyOf(obj)] = obj.Rules
	case *rbacv1.RoleBinding:
		p.bind(keyOf(obj), obj.RoleRef, obj.Subjects)
	case *rbacv1.ClusterRoleBinding:
		p.bind(keyOf(obj), obj.RoleRef, obj.Subjects)
	}
}

// Remove forgets a role or a binding.
func (p *Policy) Remove(obj runtime.Object, _ uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch obj.(type) {
	case *rbacv1.Role, *rbacv1.ClusterRole:
		delete(p.roles, keyOf(obj.(metav1.Object)))
	default:
		p.unbind(keyOf(obj.(metav1.Object)))
	}
}

func keyOf(obj metav1.Object) key { return key{obj.GetNamespace(), obj.GetName()} }

func roleKey(ref rbacv1.RoleRef, namespace string) key {
	if ref.Kind == "Role" {
		return key{namespace, ref.Name}
	}
	return key{name: ref.Name}
}

func (p *Policy) bind(binding key, ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
	p.unbind(binding)
	by := fmt.Sprintf("ClusterRoleBinding %q", binding.name)
	if binding.namespace != "" {
		by = fmt.Sprintf("RoleBinding %q", binding.name+"/"+binding.namespace)
	}
	for _, subject := range subjects {
		h, shown := subjectKey{binding.namespace, subject.Name, subject.Kind == rbacv1.GroupKind}, subject.Name
		if subject.Kind == rbacv1.ServiceAccountKind {
			home := cmp.Or(subject.Namespace, binding.namespace)
			h.name, shown = serviceaccount.MakeUsername(home, subject.Name), subject.Name+"/"+home
		}
		if i, repeated := p.find(h, binding); !repeated {
			reason := fmt.Sprintf("RBAC: allowed by %s of %s %q to %s %q", by, ref.Kind, ref.Name, subject.Kind, shown)
			p.grants[h] = slices.Insert(p.grants[h], i, grant{binding.name, roleKey(ref, binding.namespace), reason})
			p.subjects[binding] = append(p.subjects[binding], h)
		}
	}
}

func (p *Policy) unbind(binding key) {
	for _, h := range p.subjects[binding] {
		i, _ := p.find(h, binding)
		p.grants[h] = slices.Delete(p.grants[h], i, i+1)
		if len(p.grants[h]) == 0 {
			delete(p.grants, h)
		}
	}
	delete(p.subjects, binding)
}

func (p *Policy) find(h subjectKey, binding key) (index int, found bool) {
	return slices.BinarySearchFunc(p.grants[h], binding.name, func(g grant, name string) int {
		return cmp.Compare(g.binding, name)
	})
}

// search returns the first of a user's grants in a namespace that has a matching rule, cluster-wide
// ones first. Without one it returns an error for each bound role that does not exist.
func (p *Policy) search(
	who user.Info, namespace string, matches func(*rbacv1.PolicyRule) bool,
) (found grant, ok bool, missing []error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	holds := func(h subjectKey) bool {
		for _, g := range p.grants[h] {
			rules, exists := p.roles[g.role]
			if !exists {
				missing = append(missing, roleNotFound(g.role))
			}
			for i := range rules {
				if matches(&rules[i]) {
					found = g
					return true
				}
			}
		}
		return false
	}
	holdsIn := func(scope string) bool {
		return holds(subjectKey{scope, who.GetName(), false}) ||
			slices.ContainsFunc(who.GetGroups(), func(group string) bool { return holds(subjectKey{scope, group, true}) })
	}
	ok = holdsIn("") || namespace != "" && holdsIn(namespace)
	return found, ok, missing
}

// Held returns a user's rules in a namespace, which nobody may change, and an error for each bound
// role that does not exist.
func (p *Policy) Held(who user.Info, namespace string) (rules []rbacv1.PolicyRule, missing []error) {
	seen := map[*rbacv1.PolicyRule]bool{} // a role may be bound more than once
	_, _, missing = p.search(who, namespace, func(rule *rbacv1.PolicyRule) bool {
		if !seen[rule] {
			seen[rule], rules = true, append(rules, *rule)
		}
		return false
	})
	return rules, missing
}

func (p *Policy) rulesOf(role key) ([]rbacv1.PolicyRule, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	rules, exists := p.roles[role]
	if !exists {
		return nil, roleNotFound(role)
	}
	return rules, nil
}

func roleNotFound(role key) error {
	if role.namespace == "" {
		return apierrors.NewNotFound(rbacv1.Resource("clusterrole"), role.name)
	}
	return apierrors.NewNotFound(rbacv1.Resource("role"), role.name)
}
