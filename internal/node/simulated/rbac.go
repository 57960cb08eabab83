package simulated

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/control"
)

// Account is the name under which Register and its controllers act.
const Account = component

// Rules returns the RBAC rules that Register and its controllers need.
func Rules() []rbacv1.PolicyRule {
	registering := rbacv1.PolicyRule{
		Verbs: []string{"create", "delete", "get", "update"}, APIGroups: []string{""}, Resources: []string{"nodes"},
	}
	detaching := rbacv1.PolicyRule{
		Verbs: []string{"delete"}, APIGroups: []string{"storage.k8s.io"}, Resources: []string{"volumeattachments"},
	}
	return append(control.ClusterRole(Account, control.Options{}, Defaults().runners()...).Rules, registering, detaching)
}
