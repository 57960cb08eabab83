# Something for each controller to have settled.
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, annotations: {team: a}}, spec: {replicas: 3, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "app:1", ports: [{name: http, containerPort: 80}]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, labels: {team: a}}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}], trafficDistribution: PreferClose}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 100%, selector: {matchLabels: {app: db}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: scaled}, spec: {replicas: 2, selector: {matchLabels: {app: scaled}},
  template: {metadata: {labels: {app: scaled}}, spec: {containers: [{name: app, image: "app:1", resources: {requests: {cpu: 100m, memory: 16Mi}}}]}}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: scaled}, spec: {minReplicas: 2, maxReplicas: 4,
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled},
  metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}]}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, serviceName: db, selector: {matchLabels: {app: db}},
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: "app:1", volumeMounts: [{name: data, mountPath: /data}]}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: a}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: disks.example.com, volumeHandle: a}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: b}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: disks.example.com, volumeHandle: b}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: spare}, spec: {capacity: {storage: 9Gi}, accessModes: [ReadOnlyMany], hostPath: {path: /c}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: inline}, spec: {selector: {matchLabels: {app: inline}},
  template: {metadata: {labels: {app: inline}}, spec: {volumes: [{name: lun, fc: {wwids: [lun]}}, {name: ebs, awsElasticBlockStore: {volumeID: vol-1}}],
    containers: [{name: app, image: "app:1", volumeMounts: [{name: lun, mountPath: /lun}, {name: ebs, mountPath: /ebs}]}]}}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.example.com}, spec: {}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: gpus}, spec: {driver: gpu.example.com, allNodes: true,
  pool: {name: gpus, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu},
  spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: train}, spec: {replicas: 2, selector: {matchLabels: {app: train}},
  template: {metadata: {labels: {app: train}}, spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}],
    containers: [{name: app, image: "app:1", resources: {claims: [{name: gpu}]}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}}, updateStrategy: {rollingUpdate: {maxUnavailable: 3}},
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: app, image: "app:1"}]}}}}
---
{apiVersion: v1, kind: ReplicationController, metadata: {name: legacy}, spec: {replicas: 1,
  template: {metadata: {labels: {app: legacy}}, spec: {containers: [{name: app, image: "app:1"}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {completions: 2, parallelism: 2, completionMode: Indexed, ttlSecondsAfterFinished: 86400,
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: running}, spec: {
  template: {metadata: {annotations: {simulate.setpoint.dev/run-for: forever}}, spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: suspended}, spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: leap}, spec: {schedule: "0 0 30 2 *",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {ports: [{port: 5432}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: outside}, subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 5432}]}]}
---
{apiVersion: v1, kind: Service, metadata: {name: nobody}, spec: {type: LoadBalancer, selector: {app: nobody}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: all}, spec: {hard: {pods: 100, services: 10, secrets: 10, requests.storage: 10Gi, count/deployments.apps: 10}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}}
---
{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token, metadata: {namespace: kube-system, name: bootstrap-token-abcdef},
  stringData: {token-id: abcdef, token-secret: 0123456789abcdef, usage-bootstrap-signing: "true"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info}, data: {kubeconfig: "apiVersion: v1"}}
