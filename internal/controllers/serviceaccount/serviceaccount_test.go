package serviceaccount_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAPodCanFollowItsNamespaceAtOnce(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: fresh}}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: first, namespace: fresh},
			spec: {containers: [{name: a, image: a}]}}`)
	})
}

func TestEveryNamespaceKeepsItsDefaultAccount(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`)
		c.Settle()
		first := clustertest.Get[*corev1.ServiceAccount](c, "demo/default")

		c.Delete(first)
		c.Settle()
		if second := clustertest.Get[*corev1.ServiceAccount](c, "demo/default"); second.UID == first.UID {
			t.Error("the deleted account is still there")
		}
	})
}
