apiVersion: batch/v1
kind: CronJob
metadata: {name: sharded, namespace: apidiff-more}
spec:
  schedule: "@hourly"
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 5
      backoffLimitPerIndex: 1
      managedBy: example.com/queue
      podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
      successPolicy: {rules: [{succeededCount: 2}]}
      template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: queued, namespace: apidiff-more}
spec:
  suspend: true
  managedBy: example.com/queue
  template:
    metadata: {labels: {app: queued}, annotations: {note: one}}
    spec: {restartPolicy: Never, tolerations: [{key: batch, operator: Exists}], containers: [{name: app, image: app}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: blocks, namespace: apidiff-more}
spec:
  updateStrategy: {rollingUpdate: {maxUnavailable: 2}}
  selector: {matchExpressions: [{key: app, operator: In, values: [blocks]}]}
  template:
    metadata: {labels: {app: blocks}}
    spec:
      volumes: [{name: scratch, emptyDir: {}}]
      containers: [{name: app, image: app, volumeDevices: [{name: raw, devicePath: /dev/raw}]}]
  volumeClaimTemplates:
  - metadata: {name: raw, labels: {use: raw}}
    spec: {accessModes: [ReadWriteOnce], volumeMode: Block, resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: surging, namespace: apidiff-more}
spec:
  updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchExpressions: [{key: app, operator: Exists}]}
  template: {metadata: {labels: {app: surging}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: averaged, namespace: apidiff-more}
spec:
  scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: web}
  maxReplicas: 3
  metrics:
  - {type: External, external: {metric: {name: backlog}, target: {type: AverageValue, averageValue: "30"}}}
  - {type: Object, object: {describedObject: {kind: Service, name: shop}, metric: {name: hits}, target: {type: AverageValue, averageValue: "2"}}}
  behavior: {scaleDown: {selectPolicy: Disabled, tolerance: 50m}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata:
  name: annotated
  namespace: apidiff-more
  annotations:
    autoscaling.alpha.kubernetes.io/metrics: '[{"type":"Pods","pods":{"metricName":"requests","targetAverageValue":"1k"}}]'
    autoscaling.alpha.kubernetes.io/behavior: '{"scaleUp":{"policies":[{"type":"Pods","value":1,"periodSeconds":30}]}}'
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 3}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: coordinated, namespace: apidiff-more}
spec: {strategy: OldestEmulationVersion, preferredHolder: replica-1}
