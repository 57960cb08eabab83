package replicaset_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestARefusedCreateIsRetriedWhenAdmissionInputsChange(t *testing.T) {
	removing := func(manifest string) func(*clustertest.Cluster) func() {
		return func(c *clustertest.Cluster) func() {
			blocker := c.Create(manifest)
			return func() { c.Delete(blocker) }
		}
	}
	adding := func(manifest string) func(*clustertest.Cluster) func() {
		return func(c *clustertest.Cluster) func() { return func() { c.Create(manifest) } }
	}
	for name, block := range map[string]struct {
		podSpec string
		close   func(*clustertest.Cluster) (open func())
	}{
		"a quota frees up": {close: func(c *clustertest.Cluster) func() {
			other := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: other},
				spec: {containers: [{name: a, image: a}]}}`)
			c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 1}}}`)
			return func() { c.Delete(other) }
		}},
		"a LimitRange goes": {
			close: removing(`{apiVersion: v1, kind: LimitRange, metadata: {name: l},
				spec: {limits: [{type: Pod, min: {cpu: 1}}]}}`),
		},
		"a dead webhook goes": {close: removing(`{apiVersion: admissionregistration.k8s.io/v1,
			kind: ValidatingWebhookConfiguration, metadata: {name: dead},
			webhooks: [{name: dead.example.com, sideEffects: None, admissionReviewVersions: [v1],
			clientConfig: {url: "https://127.0.0.1:1"},
				rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}`)},
		"a ServiceAccount comes": {
			"serviceAccountName: late", adding(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: late}}`),
		},
		"a PriorityClass comes": {
			"priorityClassName: late",
			adding(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: late}, value: 1}`),
		},
		"Pod Security is relaxed": {close: func(c *clustertest.Cluster) func() {
			enforce := func(level string) {
				clustertest.Edit(c, "default", func(ns *corev1.Namespace) {
					ns.Labels["pod-security.kubernetes.io/enforce"] = level
				})
			}
			enforce("restricted")
			return func() { enforce("baseline") }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
				open := block.close(c)
				c.Settle()
				c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web},
					spec: {selector: {matchLabels: {app: web}},
					template: {metadata: {labels: {app: web}},
					spec: {containers: [{name: web, image: web}], ` + block.podSpec + `}}}}`)
				// After six minutes of back-off, the next retry is minutes away.
				clustertest.Holds(c, "app=web", 6*time.Minute, func(pods []*corev1.Pod) bool { return len(pods) == 0 })
				open()
				c.Advance(time.Second)
				if pods := clustertest.List[*corev1.Pod](c, "app=web"); len(pods) != 1 {
					t.Errorf("a second later there are %d Pods", len(pods))
				}
			})
		})
	}
}
