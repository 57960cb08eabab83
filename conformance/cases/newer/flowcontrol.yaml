# These match a user who does not exist.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: apidiff-batch}
spec:
  priorityLevelConfiguration: {name: workload-low}
  matchingPrecedence: 5000
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - {kind: User, user: {name: nobody}}
    - {kind: Group, group: {name: nobodies}}
    - {kind: ServiceAccount, serviceAccount: {namespace: nowhere, name: "*"}}
    resourceRules: [{verbs: [get, list], apiGroups: [""], resources: [pods], namespaces: ["*"], clusterScope: false}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/healthz/*]}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: apidiff-queued}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 5
    lendablePercent: 50
    borrowingLimitPercent: 100
    limitResponse: {type: Queue, queuing: {queues: 16, handSize: 4, queueLengthLimit: 20}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1beta3
kind: PriorityLevelConfiguration
metadata: {name: apidiff-rejecting}
spec: {type: Limited, limited: {nominalConcurrencyShares: 5, limitResponse: {type: Reject}}}
