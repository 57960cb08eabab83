package scenarios_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestNamespaceDeletionRemovesItsContents(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 2`))
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		clustertest.Await(c, "web", deploymentRolledOut)
		c.Delete(clustertest.Get[*corev1.Namespace](c, c.Namespace))
		clustertest.AwaitGone[*corev1.Namespace](c, c.Namespace)
		expect(t, "Pods left", len(clustertest.List[*corev1.Pod](c, "")), 0)
		expect(t, "Services left", len(clustertest.List[*corev1.Service](c, "")), 0)
		expect(t, "ServiceAccounts left", len(clustertest.List[*corev1.ServiceAccount](c, "")), 0)
	})
}

func TestNamespaceNamesTheFinalizerThatHoldsIt(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/hold]}}`)
		c.Delete(clustertest.Get[*corev1.Namespace](c, c.Namespace))
		clustertest.Await(c, c.Namespace, func(ns *corev1.Namespace) bool {
			return slices.ContainsFunc(ns.Status.Conditions, func(condition corev1.NamespaceCondition) bool {
				return condition.Type == corev1.NamespaceFinalizersRemaining && condition.Status == corev1.ConditionTrue &&
					condition.Message == "Some content in the namespace has finalizers remaining: "+
						"example.com/hold in 1 resource instances"
			})
		})
		_, err := c.TryCreate(`{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}`)
		expect(t, "a late create is refused", apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), true)
		clustertest.Edit(c, "held", func(m *corev1.ConfigMap) { m.Finalizers = nil })
		clustertest.AwaitGone[*corev1.Namespace](c, c.Namespace)
	})
}
