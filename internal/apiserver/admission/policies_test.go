package admission_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func policy(containerType, rules, fields string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sAdmissionPolicy, metadata: {name: rule},
  spec: {matchConstraints: {resourceRules: %s}, %s}}`, containerType, rules, fields)
}

func binding(containerType, fields string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sAdmissionPolicyBinding, metadata: {name: bound},
  spec: {policyName: rule, %s}}`, containerType, fields)
}

func TestAPolicyIsInForceWhileItIsBound(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		start := time.Now()
		c.Create(policy("Validating", creates("configmaps"), `variables: [{name: name, expression: object.metadata.name}],
  matchConditions: [{name: covered, expression: "object.metadata.name != 'exempt'"}],
  validations: [{expression: "true"}, {expression: "variables.name.size() < 3", messageExpression: "variables.name + ' is long in ' + namespaceObject.metadata.name"}]`))
		c.Create(configMap("name: unbound"))
		bound := c.Create(binding("Validating", "validationActions: [Deny]"))
		wantRefused(t, c, configMap("name: four"),
			"ValidatingAdmissionPolicy 'rule' with binding 'bound' denied request: four is long in default")
		c.Create(configMap("name: exempt"))
		clustertest.Edit(c, "rule", func(p *admissionregistrationv1.ValidatingAdmissionPolicy) {
			p.Spec.Validations[1].Expression = "variables.name.size() < 5"
		})
		c.Create(configMap("name: four"))
		clustertest.Edit(c, "bound", func(b *admissionregistrationv1.ValidatingAdmissionPolicyBinding) {
			b.Spec.ValidationActions[0] = admissionregistrationv1.Warn
		})
		if got := warningsOf(t, c, "namespaces/default/configmaps", configMap("name: seven")); !strings.Contains(got, "seven is long") {
			t.Errorf("got the warnings %q", got)
		}
		c.Delete(bound)
		wantYAML(t, warningsOf(t, c, "namespaces/default/configmaps", configMap("name: eleven")), "")
		if waited := time.Since(start); waited > 0 {
			t.Errorf("requests waited for %v", waited)
		}
	})
}

func TestAPolicyCannotBlockItsOwnRemoval(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(policy("Validating", `[{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*"]}]`,
			`validations: [{expression: "false"}]`))
		bound := c.Create(binding("Validating", "validationActions: [Deny]"))
		wantRefused(t, c, configMap("name: a"), "denied request")
		c.Delete(bound)
		c.Create(configMap("name: a"))
	})
}

func TestParamsAreReadLive(t *testing.T) {
	for _, ref := range []string{"name: limits", "selector: {matchLabels: {limits: all}}"} {
		run(t, func(t *testing.T, c *cluster) {
			c.Create(policy("Validating", creates("pods"), `paramKind: {apiVersion: v1, kind: ConfigMap},
  validations: [{expression: "object.metadata.name != params.data.banned", message: banned}]`))
			c.Create(binding("Validating", "validationActions: [Deny], paramRef: {parameterNotFoundAction: Deny, "+ref+"}"))
			wantRefused(t, c, pod("name: p", "", ""), "no params found")
			c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: limits, labels: {limits: all}}, data: {banned: p}}`)
			wantRefused(t, c, pod("name: p", "", ""), "denied request: banned")
			clustertest.Edit(c, "limits", func(m *corev1.ConfigMap) { m.Data["banned"] = "q" })
			c.Create(pod("name: p", "", ""))
		})
	}
}

func TestMutatingPolicies(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(policy("Mutating", creates("pods"), `reinvocationPolicy: Never, mutations: [
  {patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{spec: Object.spec{containers: [Object.spec.containers{name: 'sidecar', image: 'two'}]}}"}},
  {patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'containers': string(object.spec.containers.size())}}]"}}]`))
		bound := c.Create(binding("Mutating", ""))
		p := createPod(c, "name: p", "", "")
		wantYAML(t, p.Labels, `{containers: "2"}`)
		for _, container := range p.Spec.Containers {
			if len(container.VolumeMounts) != 1 {
				t.Errorf("container %s has the mounts %v", container.Name, container.VolumeMounts)
			}
		}
		c.Delete(bound)
		wantYAML(t, createPod(c, "name: q", "", "").Labels, "")
	})
}
