apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: apidiff-more-gpu}
spec:
  selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}]
  config: [{opaque: {driver: gpu.example.com, parameters: {sharing: time}}}]
  extendedResourceName: example.com/gpu
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpus, namespace: apidiff-more}
spec:
  devices:
    requests:
    - name: main
      exactly:
        deviceClassName: gpu
        allocationMode: ExactCount
        count: 2
        adminAccess: false
        selectors: [{cel: {expression: "device.attributes['gpu.example.com'].cores > 4"}}]
        tolerations: [{key: hot, operator: Exists}]
    - name: spare
      firstAvailable: [{name: big, deviceClassName: gpu, allocationMode: All}, {name: small, deviceClassName: gpu, count: 1}]
    constraints: [{requests: [main, spare/big], matchAttribute: gpu.example.com/numa}]
    config: [{requests: [spare], opaque: {driver: gpu.example.com, parameters: {sharing: time}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu, namespace: apidiff-more}
spec:
  metadata: {labels: {app: train}, annotations: {note: one}}
  spec: {devices: {requests: [{name: main, exactly: {deviceClassName: gpu, adminAccess: false}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: apidiff-more-local}
spec:
  driver: gpu.example.com
  nodeName: node-1
  pool: {name: rack/node-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes: {cores: {int: 8}, fast: {bool: true}, model: {string: big}, example.com/driver: {version: 1.2.3}}
    capacity: {memory: {value: 16Gi}}
    taints: [{key: hot, effect: NoSchedule}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: apidiff-more-selected}
spec:
  driver: net.example.com
  nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [r1]}]}]}
  pool: {name: rack, generation: 0, resourceSliceCount: 2}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: apidiff-more-everywhere}
spec: {driver: net.example.com, allNodes: true, pool: {name: all, resourceSliceCount: 1}}
