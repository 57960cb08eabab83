apiVersion: v1
kind: ServiceAccount
metadata: {namespace: system, name: app}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: app}
rules:
  - {apiGroups: [example.setpoint.dev], resources: [apps], verbs: [list, watch]}
  - {apiGroups: [example.setpoint.dev], resources: [apps/status], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, update]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: app}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: app}
subjects:
  - {kind: ServiceAccount, namespace: system, name: app}
