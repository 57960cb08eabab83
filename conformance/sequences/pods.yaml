sequence: bind a Pod
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: bound, namespace: apidiff-pods}
  spec: {automountServiceAccountToken: false, schedulingGates: [{name: example.com/wait}], containers: [{name: app, image: app}]}
steps:
- do: create
  path: /api/v1/nodes
  body: {apiVersion: v1, kind: Node, metadata: {name: apidiff-zoned, labels: {topology.kubernetes.io/zone: east, topology.kubernetes.io/region: north, rack: r1}}}
- do: post
  path: /binding
  body: &binding {apiVersion: v1, kind: Binding, metadata: {name: bound, annotations: {by: hand}, labels: {by: hand}}, target: {kind: Node, name: apidiff-zoned}}
- {do: create}
- {do: post, path: /binding, body: *binding}
- {do: merge, body: {spec: {nodeSelector: {rack: r1}}}}
- {do: merge, body: {spec: {nodeSelector: {rack: r2}}}}
- {do: merge, body: {spec: {schedulingGates: null}}}
- {do: merge, body: {spec: {schedulingGates: [{name: example.com/again}]}}}
- {do: merge, path: /status, body: {status: {nominatedNodeName: apidiff-zoned}}}
- {do: pause}
- {do: post, path: /binding, body: {apiVersion: v1, kind: Binding, metadata: {name: bound, uid: 11111111-2222-4333-8444-555555555555}, target: {name: apidiff-zoned}}}
- {do: post, path: /binding, body: *binding, vary: true}
- {do: post, path: /binding, body: *binding}
- {do: merge, path: /status, body: {status: {nominatedNodeName: another}}}
- {do: delete}
- {do: delete, path: "?gracePeriodSeconds=60"}
- {do: delete, body: {gracePeriodSeconds: 10}}
- {do: delete, body: {gracePeriodSeconds: -1}}
- {do: delete, body: {gracePeriodSeconds: 0}}
- {do: create}
- {do: merge, body: {spec: {schedulingGates: null}}}
- {do: post, path: /api/v1/namespaces/apidiff-pods/bindings, body: *binding}
- {do: merge, path: /status, body: {status: {phase: Succeeded}}}
- {do: delete}
---
sequence: report a Pod's status
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: reported, namespace: apidiff-pods}
  spec: {automountServiceAccountToken: false, nodeName: node-1, restartPolicy: Never, containers: [{name: app, image: app}]}
steps:
- {do: create}
- do: strategic
  path: /status
  vary: true
  body:
    status:
      phase: Running
      observedGeneration: 1
      hostIP: 192.0.2.1
      hostIPs: [{ip: 192.0.2.1}]
      podIP: 10.244.0.5
      podIPs: [{ip: 10.244.0.5}, {ip: "fd00::5"}]
      conditions: [{type: Ready, status: "True", observedGeneration: 1}]
      containerStatuses:
      - name: app
        image: app
        imageID: app
        ready: true
        restartCount: 1
        state: {running: {startedAt: "2024-05-01T10:00:00Z"}}
        allocatedResources: {cpu: 100m}
        resources: {requests: {cpu: 100m}}
        user: {linux: {uid: 5, gid: 5}}
- {do: get, path: /status}
- {do: merge, path: /status, body: {status: {qosClass: Guaranteed}}}
- {do: merge, path: /status, body: {status: {qosClass: null}}}
- {do: merge, path: /status, body: {status: {containerStatuses: [{name: app, image: app, imageID: app, state: {terminated: {exitCode: 0}}}]}}}
- {do: merge, path: /status, body: {status: {containerStatuses: [{name: app, image: app, imageID: app, state: {waiting: {}}}]}}}
- {do: strategic, body: {spec: {containers: [{name: app, image: "app:2"}]}}}
- {do: strategic, body: {spec: {activeDeadlineSeconds: 60}}}
- {do: strategic, body: {spec: {activeDeadlineSeconds: 90}}}
- {do: json, body: [{op: add, path: /spec/tolerations/-, value: {key: added, operator: Exists}}]}
- {do: json, body: [{op: remove, path: /spec/tolerations/0}]}
---
sequence: resize a Pod
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: resized, namespace: apidiff-pods}
  spec:
    automountServiceAccountToken: false
    initContainers:
    - {name: setup, image: app, resources: {requests: {cpu: 100m}}}
    - {name: sidecar, image: app, restartPolicy: Always, resources: {requests: {cpu: 100m}}}
    containers: [{name: app, image: app, resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 128Mi}}}]
steps:
- {do: create}
- {do: get, path: /resize}
- {do: strategic, body: {spec: {containers: [{name: app, resources: {requests: {cpu: 200m}}}]}}}
- do: strategic
  path: /resize
  vary: true
  body: {spec: {containers: [{name: app, resources: {requests: {cpu: 200m}, limits: {memory: 256Mi}}}]}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {containers: [{name: app, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]}}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {containers: [{name: app, resources: {limits: {memory: 100Mi}}}]}}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {containers: [{name: app, resources: {limits: null}}]}}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {containers: [{name: app, resources: {limits: {ephemeral-storage: 1Gi}}}]}}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {initContainers: [{name: sidecar, resources: {requests: {cpu: 300m}}}]}}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {initContainers: [{name: setup, resources: {requests: {cpu: 300m}}}]}}}
- {do: strategic, path: /resize, body: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: other}]}}}
- do: apply
  path: /resize?fieldManager=sizer&force=true
  body: {apiVersion: v1, kind: Pod, spec: {containers: [{name: app, resources: {requests: {cpu: 300m}}}]}}
- {do: update, path: /resize}
- {do: merge, path: /status, body: {status: {containerStatuses: [{name: app, image: app, imageID: app, state: {running: {}}}]}}}
- {do: strategic, path: "/resize?dryRun=All", body: {spec: {containers: [{name: app, resources: {requests: {cpu: 400m}}}]}}}
---
sequence: debug a Pod
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: debugged, namespace: apidiff-pods}
  spec: {automountServiceAccountToken: false, volumes: [{name: data, emptyDir: {}}], containers: [{name: app, image: app}]}
steps:
- {do: create}
- {do: strategic, body: {spec: {ephemeralContainers: [{name: shell, image: shell}]}}}
- do: strategic
  path: /ephemeralcontainers
  vary: true
  body:
    spec:
      ephemeralContainers:
      - {name: shell, image: shell, targetContainerName: app, stdin: true, volumeMounts: [{name: data, mountPath: /data}]}
- {do: get, path: /ephemeralcontainers}
- {do: update, path: /ephemeralcontainers}
- {do: strategic, path: /ephemeralcontainers, body: {spec: {ephemeralContainers: [{name: shell, image: other}]}}}
- {do: strategic, path: /ephemeralcontainers, body: {spec: {ephemeralContainers: [{name: app, image: shell}]}}}
- {do: strategic, path: /ephemeralcontainers, body: {spec: {ephemeralContainers: [{name: open, image: shell, ports: [{containerPort: 80}]}]}}}
- {do: merge, path: /ephemeralcontainers, body: {spec: {ephemeralContainers: null}}}
- {do: merge, path: /ephemeralcontainers, body: {metadata: {labels: {a: b}}, spec: {activeDeadlineSeconds: 5}}}
- do: apply
  path: /ephemeralcontainers?fieldManager=debugger
  body: {apiVersion: v1, kind: Pod, spec: {ephemeralContainers: [{name: second, image: shell}]}}
---
sequence: evict a Pod
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: evicted, namespace: apidiff-evictions, labels: {app: db}}
  spec: {automountServiceAccountToken: false, nodeName: node-1, containers: [{name: app, image: app}]}
steps:
- {do: post, path: /eviction, body: &eviction {apiVersion: policy/v1, kind: Eviction, metadata: {name: evicted}}}
- {do: create}
- {do: merge, path: /status, body: {status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}}
- {do: post, path: "/eviction?dryRun=All", body: *eviction}
- {do: post, path: /eviction, body: {apiVersion: policy/v1, kind: Eviction, metadata: {name: another}}}
- {do: post, path: /eviction, body: {<<: *eviction, deleteOptions: {preconditions: {uid: 11111111-2222-4333-8444-555555555555}}}}
- do: create
  path: /apis/policy/v1/namespaces/apidiff-evictions/poddisruptionbudgets
  body: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}}
- {do: merge, path: &budget /apis/policy/v1/namespaces/apidiff-evictions/poddisruptionbudgets/db/status, body: {status: {observedGeneration: 1}}}
- {do: post, path: /eviction, body: *eviction}
- {do: merge, path: *budget, body: {status: {disruptionsAllowed: 1, currentHealthy: 2, desiredHealthy: 1, expectedPods: 2}}}
- {do: post, path: /eviction, body: {<<: *eviction, deleteOptions: {gracePeriodSeconds: 20}}}
- {do: get, path: *budget}
- {do: post, path: /eviction, body: {apiVersion: policy/v1beta1, kind: Eviction, metadata: {name: evicted}}}
- {do: post, path: /eviction, body: {<<: *eviction, deleteOptions: {gracePeriodSeconds: 0}}}
