package simulated_test

import (
	"strings"
	"testing"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestASimulatedPodIsNotCalledAsAWebhook(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {` + web + `}}`)
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 443}]}}`)
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: web},
			webhooks: [{name: web.example.com, sideEffects: None, admissionReviewVersions: [v1],
				rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}],
				clientConfig: {service: {namespace: default, name: web}}}]}`)
		c.Settle()

		_, err := c.TryCreate(`{apiVersion: v1, kind: Secret, metadata: {name: checked}}`)
		if err == nil || !strings.Contains(err.Error(), "its Pods are on simulated nodes") {
			t.Errorf("got %v, want an error that blames the simulation", err)
		}
	})
}
