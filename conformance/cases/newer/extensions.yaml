apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: apidiff-newer-labels}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{apiGroups: [nothing.example.com], apiVersions: [v1], resources: [nothings], operations: [CREATE]}]}
  variables: [{name: tier, expression: "'web'"}]
  mutations:
  - {patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/spec/tier', value: variables.tier}]"}}
  - {patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{spec: Object.spec{replicas: 1}}"}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: apidiff-newer-labels}
spec: {policyName: apidiff-newer-missing, paramRef: {name: limits, parameterNotFoundAction: Allow}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.apidiff-local.example.com}
spec: {group: apidiff-local.example.com, version: v1, groupPriorityMinimum: 10, versionPriority: 10}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gizmos.apidiff-defined.example.com}
spec:
  group: apidiff-defined.example.com
  scope: Cluster
  names: {plural: gizmos, kind: Gizmo}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer, minimum: 1, default: 2}}}}
---
# The definition of this kind is given in ../../sequences/custom.yaml.
apiVersion: apidiff.example.com/v1
kind: Widget
metadata: {name: plain, namespace: apidiff-newer}
spec:
  replicas: 2
  color: red
  contact: ada@example.com
  ports: [{name: http, port: 80}]
  tags: [small]
  extra: {anything: goes}
status: {replicas: 1}
