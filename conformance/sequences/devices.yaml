sequence: allocate and reserve a claim
object:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: allocated, namespace: apidiff-devices}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}
steps:
- {do: create}
- {do: merge, path: /status, body: {status: {reservedFor: [&pod {resource: pods, name: web, uid: 11111111-2222-4333-8444-555555555555}]}}}
- do: merge
  path: /status
  vary: true
  body:
    status:
      allocation:
        devices: {results: [{request: gpu, driver: gpu.example.com, pool: node-1, device: gpu-0}]}
        nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [node-1]}]}]}
      reservedFor: [*pod]
      devices: [{driver: gpu.example.com, pool: node-1, device: gpu-0, networkData: {interfaceName: eth1, ips: [192.0.2.5/24]}}]
- {do: get, as: Table}
- {do: merge, path: /status, body: {status: {allocation: {nodeSelector: null}}}}
- {do: merge, path: /status, body: {status: {allocation: null}}}
- {do: merge, path: /status, body: {status: {allocation: null, reservedFor: null, devices: null}}}
