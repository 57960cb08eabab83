# These match a group that does not exist, so they never apply.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: apidiff-more-service}
webhooks:
- name: validate.nothing.example.com
  clientConfig: {service: {namespace: apidiff-more, name: hook, path: /validate, port: 8443}}
  admissionReviewVersions: [v1]
  sideEffects: None
  rules: [{apiGroups: [nothing.example.com], apiVersions: [v1], resources: ["*", "nothings/*", "*/scale"], operations: [DELETE]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: apidiff-more-policy}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: nothing.example.com/v1, kind: Limit}
  matchConstraints:
    matchPolicy: Exact
    namespaceSelector: {matchLabels: {example.com/never: set}}
    objectSelector: {matchExpressions: [{key: tier, operator: In, values: [web]}]}
    resourceRules: [{apiGroups: [nothing.example.com], apiVersions: [v1], resources: [nothings], operations: [CREATE], resourceNames: [one]}]
    excludeResourceRules: [{apiGroups: [nothing.example.com], apiVersions: ["*"], resources: [others], operations: ["*"], scope: Cluster}]
  matchConditions: [{name: limited, expression: "params != null"}]
  variables: [{name: replicas, expression: object.spec.replicas}]
  validations:
  - {expression: "variables.replicas <= params.max", message: too many, reason: Forbidden, messageExpression: "'over ' + string(params.max)"}
  auditAnnotations: [{key: count, valueExpression: "string(variables.replicas)"}]
status: {observedGeneration: 1}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: apidiff-more-named}
spec:
  policyName: apidiff-more-missing
  validationActions: [Deny, Audit]
  paramRef: {name: limits, namespace: apidiff-more, parameterNotFoundAction: Allow}
  matchResources:
    resourceRules: [{apiGroups: [nothing.example.com], apiVersions: [v1], resources: [nothings], operations: [UPDATE]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: apidiff-more-selected}
spec:
  policyName: apidiff-more-missing
  validationActions: [Warn]
  paramRef: {selector: {matchLabels: {tier: web}}, parameterNotFoundAction: Deny}
