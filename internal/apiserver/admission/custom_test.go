package admission_test

import (
	"fmt"
	"testing"
)

const (
	widgetDefinition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.test},
  spec: {group: example.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [
    {name: v1, served: true, storage: true, schema: &schema {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}},
    {name: v2, served: true, storage: false, schema: *schema}]}}`
	widgetCreates = `[{apiGroups: [example.test], apiVersions: [v1], operations: [CREATE], resources: [widgets]}]`
)

func defineWidgets(c *cluster) {
	c.Create(widgetDefinition)
	c.Settle()
}

func widget(version, name string) string {
	return fmt.Sprintf(`{apiVersion: example.test/%s, kind: Widget, metadata: {name: %s}, size: 1}`, version, name)
}

func TestACustomKindAsParams(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(policy("Validating", creates("configmaps"), `paramKind: {apiVersion: example.test/v1, kind: Widget},
  validations: [{expression: "object.metadata.name.size() <= params.size", message: too long}]`))
		c.Create(binding("Validating", "validationActions: [Deny], paramRef: {name: w, parameterNotFoundAction: Allow}"))
		wantRefused(t, c, configMap("name: a"), "failed to find resource referenced by paramKind")
		defineWidgets(c)
		c.Create(configMap("name: early"))
		c.Create(widget("v1", "w"))
		wantRefused(t, c, configMap("name: late"), "too long")
		c.Create(configMap("name: a"))
	})
}

func TestAPolicyMutatesACustomKindInEitherVersion(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(policy("Mutating", widgetCreates, `reinvocationPolicy: Never,
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{size: object.size + 1}"}}]`))
		c.Create(binding("Mutating", ""))
		defineWidgets(c)
		for _, version := range []string{"v1", "v2"} {
			if got := c.Create(widget(version, version)).Object["size"]; got != int64(2) {
				t.Errorf("a widget of %s has the size %v", version, got)
			}
		}
	})
}

func TestQuotaCountsCustomObjects(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		defineWidgets(c)
		c.Create(widget("v1", "a"))
		enforce(c, "hard: {count/widgets.example.test: 2}")
		c.Create(widget("v2", "b"))
		wantRefused(t, c, widget("v1", "c"), "exceeded quota")
	})
}
