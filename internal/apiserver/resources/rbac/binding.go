package rbac

import (
	"cmp"
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var roleBindings = bindingKind("rolebindings", false,
	func(b *rbacv1.RoleBinding) binding { return binding{&b.RoleRef, &b.Subjects} },
	func(builtIn *defaultroles.Set) []*rbacv1.RoleBinding { return builtIn.RoleBindings })

var clusterRoleBindings = bindingKind("clusterrolebindings", true,
	func(b *rbacv1.ClusterRoleBinding) binding { return binding{&b.RoleRef, &b.Subjects} },
	func(builtIn *defaultroles.Set) []*rbacv1.ClusterRoleBinding { return builtIn.ClusterRoleBindings })

// A binding points to the fields that the two kinds have in common.
type binding struct {
	role     *rbacv1.RoleRef
	subjects *[]rbacv1.Subject
}

func bindingKind[T registry.Object](
	resource string, clusterScoped bool, fields func(T) binding, builtIn func(*defaultroles.Set) []T,
) *registry.Kind[T] {
	subjects := func(title, kind string) registry.Column[T] {
		return registry.Text(title, "The subjects of kind "+kind+".", func(b T) string { return fields(b).list(kind) }).Wide()
	}
	return &registry.Kind[T]{
		Resource:       resource,
		ClusterScoped:  clusterScoped,
		CreateOnUpdate: true,
		ValidName:      validName,
		Default:        func(b T) { fields(b).setDefaults() },
		Validate:       check.Rules(func(at check.Field, b T) { fields(b).validate(at, clusterScoped) }),
		ValidateUpdate: check.UpdateRules(func(at check.Field, b, old T) {
			at.Child("roleRef").Must(*fields(b).role == *fields(old).role, *fields(b).role, "cannot change roleRef")
		}),
		Columns: []registry.Column[T]{
			registry.Text("Role", "The role that is granted.", func(b T) string {
				return fields(b).role.Kind + "/" + fields(b).role.Name
			}),
			registry.Age[T](),
			subjects("Users", rbacv1.UserKind),
			subjects("Groups", rbacv1.GroupKind),
			subjects("ServiceAccounts", rbacv1.ServiceAccountKind),
		},
		Routes: guarded(func(w writer, b, _ T) error { return w.mayBind(*fields(b).role) }),
		Start: func(ctx context.Context, s *registry.Storage[T]) error {
			return restore(ctx, s, builtIn(s.Env.DefaultRoles), func(b, want T) { fields(b).repair(fields(want)) })
		},
	}
}

func (b binding) setDefaults() {
	b.role.APIGroup = cmp.Or(b.role.APIGroup, rbacv1.GroupName)
	for i, subject := range *b.subjects {
		if subject.Kind == rbacv1.UserKind || subject.Kind == rbacv1.GroupKind {
			(*b.subjects)[i].APIGroup = cmp.Or(subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func (b binding) validate(at check.Field, clusterScoped bool) {
	ref := at.Child("roleRef")
	check.OneOf(ref.Child("apiGroup"), b.role.APIGroup, rbacv1.GroupName)
	if clusterScoped {
		check.OneOf(ref.Child("kind"), b.role.Kind, "ClusterRole")
	} else {
		check.OneOf(ref.Child("kind"), b.role.Kind, "Role", "ClusterRole")
	}
	ref.Child("name").Need(b.role.Name, content.IsPathSegmentName)

	for at, subject := range check.Each(at.Child("subjects"), *b.subjects) {
		at.Child("name").Require(subject.Name != "")
		if subject.Kind == rbacv1.ServiceAccountKind {
			at.Child("name").IsIfSet(subject.Name, check.DNSSubdomain)
			check.OneOf(at.Child("apiGroup"), subject.APIGroup, "")
			at.Child("namespace").Require(!clusterScoped || subject.Namespace != "")
		} else if check.OneOf(at.Child("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind) {
			check.OneOf(at.Child("apiGroup"), subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func (b binding) list(kind string) string {
	var names []string
	for _, subject := range *b.subjects {
		switch {
		case subject.Kind != kind:
		case kind == rbacv1.ServiceAccountKind:
			names = append(names, subject.Namespace+"/"+subject.Name)
		default:
			names = append(names, subject.Name)
		}
	}
	return strings.Join(names, ", ")
}
