// Package rbac declares the kinds of rbac.authorization.k8s.io/v1.
package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/rbac.authorization.k8s.io/v1.
var Group = registry.Group{
	Version:     rbacv1.SchemeGroupVersion,
	AddToScheme: rbacv1.AddToScheme,
	Kinds:       []registry.Declaration{clusterRoleBindings, clusterRoles, roleBindings, roles},
}
