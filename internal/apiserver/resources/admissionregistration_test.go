package resources_test

import (
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func expectRefusals(t *testing.T, tests []struct{ manifest, want string }) {
	t.Helper()
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range tests {
			if _, err := c.TryCreate(test.manifest); refused(err) != test.want {
				t.Errorf("%s\nrefused %q, want %q", test.manifest, refused(err), test.want)
			}
		}
	})
}

func inGroup(group, kind, fields string) string {
	return `{apiVersion: ` + group + `.k8s.io/v1, kind: ` + kind + `, metadata: {generateName: x-}, ` + fields + `}`
}

func TestWebhooksAndPoliciesNameTheWrongFields(t *testing.T) {
	const rule = `{apiGroups: [nothing.example.com], apiVersions: [v1], resources: [nothings], operations: [CREATE]}`
	hook := func(fields string) string {
		return inGroup("admissionregistration", "MutatingWebhookConfiguration",
			`webhooks: [{name: a.example.com, admissionReviewVersions: [v1],
			sideEffects: None, clientConfig: {service: {namespace: default, name: hook}}, `+fields+`}]`)
	}
	policy := func(kind, fields string) string {
		return inGroup("admissionregistration", kind+"AdmissionPolicy", `spec: {matchConstraints: {resourceRules: [`+rule+`]}, `+fields+`}`)
	}
	expectRefusals(t, []struct{ manifest, want string }{
		{hook(`rules: [` + rule + `]`), ""},
		{hook(`timeoutSeconds: 31, reinvocationPolicy: Always`), "webhooks[0].reinvocationPolicy webhooks[0].timeoutSeconds"},
		{hook(`rules: [{apiGroups: [a], apiVersions: ['*', v1], resources: ['a/*', a/b], operations: [GET]}]`),
			"webhooks[0].rules[0].apiVersions webhooks[0].rules[0].operations[0] webhooks[0].rules[0].resources[1]"},
		{hook(`matchConditions: [{name: a, expression: 'params != null'}]`), "webhooks[0].matchConditions[0].expression"},
		{policy("Validating", `variables: [{name: a, expression: '1'}], validations: [{expression: 'variables.a > 0'}]`), ""},
		{policy("Validating",
			`variables: [{name: a, expression: variables.b}, {name: b, expression: '1'}], validations: [{expression: variables.b}]`),
			"spec.validations[0].expression spec.variables[0].expression"},
		{policy("Validating", `failurePolicy: Fail`), "spec.auditAnnotations spec.validations"},
		{policy("Mutating",
			`reinvocationPolicy: Never, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{}'}}]`), ""},
		{policy("Mutating", `mutations: [{patchType: JSONPatch, jsonPatch: {expression: '1'}}]`),
			"spec.mutations[0].jsonPatch.expression spec.reinvocationPolicy"},
		{inGroup("admissionregistration", "ValidatingAdmissionPolicyBinding",
			`spec: {policyName: p, validationActions: [Deny, Warn], paramRef: {name: a}}`),
			"spec.paramRef.parameterNotFoundAction spec.validationActions"},
	})
}

func TestPolicyAuthorsMustBeAllowedToReadTheParameters(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: author}, rules: [
			{apiGroups: [admissionregistration.k8s.io], resources: ['*'], verbs: ['*']}, {apiGroups: [''], resources: [configmaps], verbs: [get]}]}`)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: author},
			roleRef: {kind: ClusterRole, name: author}, subjects: [{kind: User, name: author}]}`)
		c.Settle()
		author := c.As("author").AdmissionregistrationV1()
		for kind, allowed := range map[string]bool{"ConfigMap": true, "Secret": false, "Unserved": false} {
			name := c.Create(inGroup("admissionregistration", "ValidatingAdmissionPolicy",
				`spec: {paramKind: {apiVersion: v1, kind: `+kind+`},
				matchConstraints: {resourceRules: [{apiGroups: [a], apiVersions: [v1], resources: [b], operations: [CREATE]}]},
				validations: [{expression: 'true'}]}`)).GetName()
			policy := clustertest.Get[*admissionregistrationv1.ValidatingAdmissionPolicy](c, name)
			policy.Labels = map[string]string{"edited": "yes"}
			if _, err := author.ValidatingAdmissionPolicies().Update(t.Context(), policy, metav1.UpdateOptions{}); err != nil {
				t.Errorf("%s: an update that keeps the parameters: %v", kind, err)
			}
			policy.ObjectMeta = metav1.ObjectMeta{Name: name + "-copy"}
			_, policyErr := author.ValidatingAdmissionPolicies().Create(t.Context(), policy, metav1.CreateOptions{})
			_, bindingErr := author.ValidatingAdmissionPolicyBindings().Create(t.Context(),
				&admissionregistrationv1.ValidatingAdmissionPolicyBinding{
					ObjectMeta: metav1.ObjectMeta{Name: name},
					Spec: admissionregistrationv1.ValidatingAdmissionPolicyBindingSpec{
						PolicyName: name, ValidationActions: []admissionregistrationv1.ValidationAction{admissionregistrationv1.Deny},
						ParamRef: &admissionregistrationv1.ParamRef{
							Name: "limits", ParameterNotFoundAction: new(admissionregistrationv1.AllowAction),
						},
					},
				}, metav1.CreateOptions{})
			want := [2]string{"spec.paramKind", "spec.paramRef"}
			if allowed {
				want = [2]string{}
			}
			if got := [2]string{refused(policyErr), refused(bindingErr)}; got != want {
				t.Errorf("%s: refused %q, want %q", kind, got, want)
			}
		}
	})
}
