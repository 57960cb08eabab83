package setpointtest_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/setpoint/setpoint/setpointtest"
)

func TestASimulatedPodDoesNotStandInForAStoppedOperator(t *testing.T) {
	t.Parallel()
	setpointtest.Options{Nodes: new(1), PodPace: "none"}.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(`{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}`)
		c.ApplyYAML(`{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {app: a}, ports: [{port: 443}]}}`)
		c.ApplyYAML(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
			metadata: {name: a}, webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None,
			clientConfig: {service: {namespace: default, name: a, path: /a}},
			rules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]}]}`)
		c.Settle()
		c.ApplyYAML(`{apiVersion: v1, kind: Secret, metadata: {name: unchecked}}`)

		mux := http.NewServeMux()
		mux.HandleFunc("/a", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
		running, stop := context.WithCancel(t.Context())
		c.ServeWebhooks(running, mux)
		c.WantRefused(aSecret, "status code 418")
		stop()
		c.WantRefused(aSecret, "no running operator serves the path /a")
	})
}
