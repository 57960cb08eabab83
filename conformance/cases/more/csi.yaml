apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: apidiff-more-zones}
provisioner: csi.example.com
allowedTopologies:
- matchLabelExpressions: [{key: failure-domain.beta.kubernetes.io/zone, values: [a, b]}, {key: rack, values: [r1]}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: apidiff-more.example.com}
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  requiresRepublish: true
  seLinuxMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
  tokenRequests: [{audience: vault, expirationSeconds: 3600}, {audience: ""}]
  nodeAllocatableUpdatePeriodSeconds: 60
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: apidiff-more-node}
spec:
  drivers: [{name: csi.example.com, nodeID: i-1, topologyKeys: [example.com/zone], allocatable: {count: 8}}]
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: capacity, namespace: apidiff-more}
storageClassName: fast
nodeTopology: {matchLabels: {example.com/zone: a}}
capacity: 100Gi
maximumVolumeSize: 10Gi
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: apidiff-more-named}
spec: {attacher: csi.example.com, nodeName: node-1, source: {persistentVolumeName: pv-1}}
status: {attached: true}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: apidiff-more-inline}
spec:
  attacher: csi.example.com
  nodeName: node-1
  source:
    inlineVolumeSpec:
      accessModes: [ReadWriteOnce]
      csi: {driver: csi.example.com, volumeHandle: vol-1}
      mountOptions: [ro]
      persistentVolumeReclaimPolicy: Retain
      volumeMode: Filesystem
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: apidiff-more-gold}
driverName: csi.example.com
parameters: {iops: "3000"}
