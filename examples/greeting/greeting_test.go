package greeting

import (
	"context"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/setpointtest"
)

const manifests = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: greetings.example.com}
spec:
  group: example.com
  names: {kind: Greeting, plural: greetings}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, subresources: {status: {}},
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
{apiVersion: example.com/v1, kind: Greeting, metadata: {name: a}, spec: {whom: world}}
`

func TestGreeting(t *testing.T) {
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(manifests)
		c.StartOperator("", func(ctx context.Context, config *rest.Config) error {
			return control.Run(ctx, config, control.Options{}, Controller)
		})
		c.Settle()
		c.WantCondition("greeting/a", "Ready", "True")
		c.WantField("configmap/a", ".data.text", "Hello, world")
	})
}
