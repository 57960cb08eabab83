apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: apidiff-newer-shared}
spec:
  driver: net.example.com
  nodeName: node-1
  pool: {name: node-1, resourceSliceCount: 1}
  devices:
  - name: nic-0
    allowMultipleAllocations: true
    capacity:
      bandwidth: {value: 10G, requestPolicy: {default: 1G, validRange: {min: 1G, max: 5G, step: 1G}}}
      queues: {value: "8", requestPolicy: {default: "1", validValues: ["1", "2"]}}
    bindsToNode: true
    bindingConditions: [example.com/attached]
    bindingFailureConditions: [example.com/failed]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: apidiff-newer-divided}
spec:
  driver: gpu.example.com
  perDeviceNodeSelection: true
  pool: {name: rack, resourceSliceCount: 1}
  sharedCounters: [{name: gpu-0, counters: {memory: {value: 16Gi}}}]
  devices:
  - {name: half, nodeName: node-1, consumesCounters: [{counterSet: gpu-0, counters: {memory: {value: 8Gi}}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: bandwidth, namespace: apidiff-newer}
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: nic
        capacity: {requests: {bandwidth: 2G}}
        tolerations: [{key: example.com/hot, operator: Equal, value: very, effect: NoExecute, tolerationSeconds: 30}]
    constraints: [{distinctAttribute: net.example.com/port}]
