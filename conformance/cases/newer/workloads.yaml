apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: to-zero, namespace: apidiff-newer}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 0
  maxReplicas: 3
  metrics: [{type: External, external: {metric: {name: backlog}, target: {type: Value, value: "5"}}}]
  behavior: {scaleUp: {tolerance: 10m}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: in-batches, namespace: apidiff-newer}
spec:
  serviceName: db
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 50%}}
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {hostnameOverride: db, containers: [{name: db, image: db}]}}
