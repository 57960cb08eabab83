package roleaggregation_test

import (
	"fmt"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestAggregatedRolesGainAndLoseRules(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		widgetsIn := func() (roles []string) {
			for _, role := range clustertest.List[*rbacv1.ClusterRole](c, "") {
				if slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
					return slices.Contains(rule.Resources, "widgets")
				}) {
					roles = append(roles, role.Name)
				}
			}
			return roles
		}
		for _, name := range []string{"ring-a", "ring-b"} { // which select each other
			c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
				metadata: {name: %s, labels: {ring: "yes"}},
				aggregationRule: {clusterRoleSelectors: [{matchLabels: {ring: "yes"}}]}}`, name))
		}
		part := c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
			metadata: {name: widgets, labels: {ring: "yes", rbac.authorization.k8s.io/aggregate-to-view: "true"}},
			rules: [{apiGroups: [example.com], resources: [widgets], verbs: [get]}]}`)
		controllertest.WantSettled(t, c, widgetsIn, "admin", "edit", "ring-a", "ring-b", "view", "widgets")
		c.Delete(part)
		controllertest.WantSettled(t, c, widgetsIn)
	})
}
