apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-gce}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  gcePersistentDisk: {pdName: d, partition: 1}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-aws, annotations: {volume.beta.kubernetes.io/mount-options: ro, volume.beta.kubernetes.io/storage-class: old}}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  awsElasticBlockStore: {volumeID: v, partition: 1}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-gluster}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  glusterfs: {endpoints: e, path: p, endpointsNamespace: ns}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-rbd}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  rbd: {monitors: [m], image: i, secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-cephfs}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  cephfs: {monitors: [m], secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-iscsi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  iscsi: {targetPortal: '10.0.0.1:3260', iqn: 'iqn.2001-04.com.example:a', lun: 1, chapAuthSession: true, initiatorName: 'iqn.2001-04.com.example:b', secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-cinder}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  cinder: {volumeID: v, secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-fc}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  fc: {targetWWNs: [w], lun: 1}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-flex}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  flexVolume: {driver: d, options: {a: b}, secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-azurefile}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  azureFile: {secretName: s, shareName: s, secretNamespace: ns}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-azuredisk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  azureDisk: {diskName: d, diskURI: 'https://x.example/d.vhd', cachingMode: None, kind: Shared}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-quobyte}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  quobyte: {registry: 'r:1', volume: v, tenant: t}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-scaleio}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  scaleIO: {gateway: g, system: s, volumeName: v, secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-storageos}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageos: {volumeName: v, volumeNamespace: ns, secretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-csi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  volumeAttributesClassName: gold
  claimRef: {name: c, namespace: ns}
  csi: {driver: d.example, volumeHandle: h, controllerPublishSecretRef: {name: s, namespace: ns}, controllerExpandSecretRef: {name: s, namespace: ns}, nodeStageSecretRef: {name: s, namespace: ns}, nodePublishSecretRef: {name: s, namespace: ns}, nodeExpandSecretRef: {name: s, namespace: ns}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: apidiff-more-host}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Recycle
  hostPath: {path: /x, type: Directory}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: beta.kubernetes.io/os, operator: In, values: [linux]}], matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: snapshot, namespace: apidiff-more, annotations: {volume.beta.kubernetes.io/storage-class: old}}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 1Gi}, limits: {storage: 2Gi}}
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: s}
  volumeAttributesClassName: gold
  volumeName: v
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: populated, namespace: apidiff-more}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 1Gi}, limits: {storage: 2Gi}}
  dataSourceRef: {apiGroup: example.com, kind: Thing, name: s}
  volumeMode: Block
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: both, namespace: apidiff-more}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 1Gi}, limits: {storage: 2Gi}}
  dataSourceRef: {kind: PersistentVolumeClaim, name: s}
  dataSource: {kind: PersistentVolumeClaim, name: s}
  storageClassName: fast
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: foreign, namespace: apidiff-more}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 1Gi}, limits: {storage: 2Gi}}
  dataSourceRef: {kind: PersistentVolumeClaim, name: s, namespace: other}
---
apiVersion: v1
kind: Service
metadata: {name: manual, namespace: apidiff-more}
spec:
  clusterIP: None
  ipFamilies: [IPv6, IPv4]
  ipFamilyPolicy: PreferDualStack
---
apiVersion: v1
kind: Service
metadata: {name: manual-default, namespace: apidiff-more}
spec:
  clusterIP: None
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: pinned, namespace: apidiff-more, annotations: {service.kubernetes.io/topology-mode: auto, service.kubernetes.io/topology-aware-hints: auto}}
spec:
  clusterIP: 10.96.0.77
  clusterIPs: [10.96.0.77]
  ipFamilies: [IPv4]
  ipFamilyPolicy: PreferDualStack
  selector: {app: a}
  externalIPs: [192.0.2.1]
  externalTrafficPolicy: Local
  trafficDistribution: PreferSameNode
  type: ClusterIP
  ports: [{port: 80, appProtocol: kubernetes.io/h2c}]
---
apiVersion: v1
kind: Service
metadata: {name: dns, namespace: apidiff-more}
spec:
  type: NodePort
  ports: [{name: tcp, port: 53, nodePort: 30053}, {name: udp, port: 53, protocol: UDP, nodePort: 30053}]
---
apiVersion: v1
kind: Service
metadata: {name: balanced, namespace: apidiff-more, annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: '10.0.0.0/8, 192.0.2.0/24'}}
spec:
  type: LoadBalancer
  allocateLoadBalancerNodePorts: false
  externalTrafficPolicy: Local
  healthCheckNodePort: 30054
  loadBalancerClass: example.com/lb
  loadBalancerIP: 192.0.2.2
  ports: [{name: a, port: 1}, {name: b, port: 2, nodePort: 30055}]
---
apiVersion: v1
kind: Service
metadata: {name: alias, namespace: apidiff-more}
spec:
  type: ExternalName
  externalName: example.com.
  internalTrafficPolicy: Local
  ports: [{port: 80, nodePort: 30056}]
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}
---
apiVersion: v1
kind: Endpoints
metadata: {name: many, namespace: apidiff-more}
subsets:
- addresses: [{ip: 10.0.0.2, hostname: a, nodeName: a}, {ip: 10.0.0.1}]
  ports: [{name: b, port: 2, appProtocol: http}, {name: a, port: 1}]
- addresses: [{ip: 'fd00::1'}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: six, namespace: apidiff-more}
addressType: IPv6
endpoints:
- {addresses: ['fd00::1', 'fd00::2', 'fd00::3', 'fd00::4'], deprecatedTopology: {kubernetes.io/hostname: a}, zone: z, hints: {forZones: [{name: z}], forNodes: [{name: a}]}}
ports: [{name: all}, {port: 1, appProtocol: http}]
---
apiVersion: v1
kind: LimitRange
metadata: {name: kinds, namespace: apidiff-limits}
spec:
  limits:
  - {type: Container, max: {cpu: 2, example.com/gpu: 2, hugepages-2Mi: 2Mi}, min: {cpu: 100m, memory: 1Mi}, maxLimitRequestRatio: {cpu: 20}}
  - {type: example.com/thing, max: {pods: 1}, default: {storage: 1}}
  - {type: PersistentVolumeClaim, min: {storage: 1Gi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: classes, namespace: apidiff-limits}
spec:
  hard: {requests.storage: 1Gi, count/pods: 1, persistentvolumeclaims: 1}
  scopeSelector: {matchExpressions: [{scopeName: VolumeAttributesClass, operator: In, values: [gold]}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: many-scopes, namespace: apidiff-limits}
spec:
  hard: {pods: 1, requests.example.com/gpu: 1}
  scopes: [BestEffort, Terminating]
  scopeSelector: {matchExpressions: [{scopeName: CrossNamespacePodAffinity, operator: Exists}, {scopeName: PriorityClass, operator: DoesNotExist}]}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: bare, namespace: apidiff-more}
spec:
  minReadySeconds: 1
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: i}]}}
---
apiVersion: v1
kind: Node
metadata: {name: apidiff-more-rich, labels: {kubernetes.io/role: x}}
spec:
  podCIDR: 10.1.0.0/24
  podCIDRs: [10.1.0.0/24, 'fd00::/64']
  providerID: x://y
  externalID: e
  configSource: {configMap: {name: c, namespace: ns, kubeletConfigKey: k}}
  taints: [{key: a, value: b, effect: NoExecute}]
status:
  capacity: {pods: 10, example.com/gpu: 1}
  nodeInfo: {swap: {capacity: 1}}
  addresses: [{type: ExternalIP, address: 192.0.2.1}]
  conditions: [{type: Ready, status: Unknown}]
---
apiVersion: v1
kind: Namespace
metadata: {name: apidiff-more-final}
spec: {finalizers: [example.com/f]}
