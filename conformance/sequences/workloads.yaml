sequence: the directives of strategic patches
object:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: patched, namespace: apidiff-workloads}
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}
steps:
- {do: create}
- {do: strategic, body: {spec: {template: {spec: {containers: [{name: b, image: b, ports: [{containerPort: 80}]}]}}}}}
- {do: strategic, body: {spec: {template: {spec: {$setElementOrder/containers: [{name: a}, {name: b}]}}}}}
- {do: strategic, body: {spec: {template: {spec: {containers: [{image: nameless}]}}}}}
- {do: strategic, body: {spec: {template: {spec: {containers: [{name: a, $patch: delete}]}}}}}
- {do: strategic, body: {spec: {strategy: {type: Recreate}}}}
- {do: strategic, body: {spec: {strategy: {$retainKeys: [type], type: Recreate}}}}
- {do: strategic, body: {metadata: {finalizers: [example.com/a, example.com/b]}}}
- {do: strategic, body: {metadata: {$deleteFromPrimitiveList/finalizers: [example.com/a]}}}
- {do: merge, body: {metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"apiVersion":"apps/v1","kind":"Deployment","spec":{"replicas":1}}'}}}}
- {do: apply, path: "?fieldManager=kubectl", body: {apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2}}}
- do: merge
  path: /status
  vary: true
  body:
    status:
      observedGeneration: 1
      replicas: 3
      updatedReplicas: 3
      readyReplicas: 2
      availableReplicas: 2
      unavailableReplicas: 1
      terminatingReplicas: 1
      collisionCount: 1
- {do: merge, path: /status, body: {status: {collisionCount: 0}}}
---
sequence: report a StatefulSet's status
object:
  apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: reported, namespace: apidiff-workloads}
  spec: {serviceName: db, selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: {containers: [{name: a, image: a}]}}}
steps:
- {do: create}
- {do: merge, path: /status, vary: true, body: {status: {replicas: 2, readyReplicas: 2, currentReplicas: 2, updatedReplicas: 2, availableReplicas: 2, collisionCount: 1}}}
---
sequence: suspend, run and finish a Job
object:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: run, namespace: apidiff-workloads}
  spec:
    suspend: true
    completionMode: Indexed
    completions: 3
    parallelism: 3
    template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
steps:
- {do: create}
- {do: merge, body: {spec: {template: {spec: {nodeSelector: {pool: batch}}}}}}
- {do: strategic, body: {spec: {template: {spec: {containers: [{name: a, resources: {requests: {cpu: "1"}}}]}}}}}
- {do: merge, body: {spec: {completions: 4, parallelism: 4}}}
- {do: merge, body: {spec: {suspend: false}}}
- do: merge
  path: /status
  vary: true
  body:
    status:
      startTime: "2024-05-01T10:00:00Z"
      active: 2
      ready: 2
      terminating: 1
      succeeded: 1
      failed: 1
      completedIndexes: "0"
      uncountedTerminatedPods: {succeeded: [a], failed: [b]}
- {do: merge, body: {spec: {suspend: true, template: {spec: {nodeSelector: {pool: other}}}}}}
- {do: merge, path: "/status?dryRun=All", body: {status: {failed: 0}}}
- {do: merge, path: "/status?dryRun=All", body: {status: {startTime: "2024-05-01T11:00:00Z"}}}
- {do: merge, path: "/status?dryRun=All", body: {status: {conditions: [{type: Complete, status: "True"}]}}}
- {do: merge, path: "/status?dryRun=All", body: {status: {conditions: [{type: Failed, status: "True"}]}}}
- do: merge
  path: /status
  body:
    status:
      active: 0
      ready: 0
      terminating: 0
      succeeded: 4
      completedIndexes: 0-3
      uncountedTerminatedPods: null
      completionTime: "2024-05-01T12:00:00Z"
      conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
- {do: merge, path: "/status?dryRun=All", body: {status: {conditions: null}}}
- {do: delete}
---
sequence: an autoscaler in both versions
object:
  apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: both, namespace: apidiff-workloads}
  spec:
    scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
    maxReplicas: 3
    metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}]
steps:
- {do: create}
- {do: get, path: &v1 /apis/autoscaling/v1/namespaces/apidiff-workloads/horizontalpodautoscalers/both}
- {do: merge, path: *v1, body: {spec: {maxReplicas: 4}}}
- {do: apply, path: "?fieldManager=a", body: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 5}}}
- {do: merge, path: /status, body: {status: {desiredReplicas: 2, conditions: [{type: AbleToScale, status: "True"}]}}}
- {do: get, path: *v1}
