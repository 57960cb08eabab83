sequence: finalize a Namespace
object: {apiVersion: v1, kind: Namespace, metadata: {name: apidiff-finalized}}
steps:
- {do: create}
- {do: merge, body: {spec: {finalizers: []}, metadata: {labels: {kubernetes.io/metadata.name: other}}}}
- {do: update, path: /finalize, set: {spec.finalizers: [kubernetes, example.com/a]}}
- {do: update, path: /finalize, set: {spec.finalizers: [plain]}}
- {do: update, path: "/finalize?dryRun=All", set: {metadata.labels.a: b, status.phase: Terminating}}
- {do: merge, path: /status, body: {status: {phase: Terminating}}}
- {do: delete, body: {orphanDependents: true}}
- {do: merge, path: /status, body: {status: {phase: Active}}}
- {do: pause}
- {do: post, path: /api/v1/namespaces/apidiff-finalized/configmaps, body: {apiVersion: v1, kind: ConfigMap, metadata: {name: late}}}
- {do: delete}
- {do: update, path: /finalize, set: {spec.finalizers: []}}
- {do: delete}
- {do: merge, body: {metadata: {finalizers: null}}}
---
sequence: change the type of a Service
object: {apiVersion: v1, kind: Service, metadata: {name: changing, namespace: apidiff-core}, spec: {selector: {app: web}, ports: [{port: 80}]}}
steps:
- {do: create}
- {do: merge, path: "/status?dryRun=All", body: {status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}}
- {do: merge, body: {spec: {type: NodePort}}}
- {do: merge, body: {spec: {type: LoadBalancer, externalTrafficPolicy: Local}}}
- do: merge
  path: /status
  vary: true
  body: {status: {loadBalancer: {ingress: [{ip: 192.0.2.1, ipMode: Proxy, ports: [{port: 80, protocol: TCP}]}, {hostname: lb.example.com}]}}}
- {do: merge, body: {spec: {ipFamilyPolicy: PreferDualStack}}}
- {do: merge, body: {spec: {ipFamilyPolicy: SingleStack}}}
- {do: merge, body: {spec: {type: ClusterIP}}}
- {do: merge, body: {spec: {clusterIP: None}}}
- {do: merge, body: {spec: {type: ExternalName, externalName: example.com}}}
- {do: merge, body: {spec: {type: ClusterIP, externalName: null}}}
---
sequence: grow a claim
object:
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: grown, namespace: apidiff-core}
  spec: {accessModes: [ReadWriteOnce], storageClassName: apidiff-growing, resources: {requests: {storage: 2Gi}}}
steps:
- do: create
  path: /apis/storage.k8s.io/v1/storageclasses
  body: {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: apidiff-growing}, provisioner: example.com/disk, allowVolumeExpansion: true}
- {do: create}
- {do: pause}
- {do: merge, body: {spec: {resources: {requests: {storage: 4Gi}}}}}
- {do: merge, body: {spec: {volumeName: disk}}}
- do: merge
  path: /status
  vary: true
  body:
    status:
      phase: Bound
      accessModes: [ReadWriteOnce]
      capacity: {storage: 2Gi}
      allocatedResources: {storage: 2Gi}
      allocatedResourceStatuses: {storage: NodeResizePending}
      currentVolumeAttributesClassName: gold
- {do: merge, body: {spec: {resources: {requests: {storage: 4Gi}}}}}
- {do: merge, body: {spec: {resources: {requests: {storage: 3Gi}}}}}
- {do: merge, body: {spec: {resources: {requests: {storage: 1Gi}}}}}
- {do: merge, body: {spec: {volumeAttributesClassName: silver}}}
- {do: merge, body: {spec: {volumeAttributesClassName: null}}}
---
sequence: report a Node's status
object: {apiVersion: v1, kind: Node, metadata: {name: apidiff-reported}}
steps:
- {do: create}
- do: strategic
  path: /status
  vary: true
  body:
    status:
      capacity: {cpu: "2", example.com/gpu: "1"}
      addresses: [{type: InternalIP, address: 192.0.2.1}]
      features: {supplementalGroupsPolicy: true}
      runtimeHandlers: [{name: runc, features: {userNamespaces: true}}]
- {do: merge, body: {spec: {podCIDR: 10.244.0.0/24, providerID: "example://a"}}}
- {do: merge, body: {spec: {podCIDR: 10.244.1.0/24}}}
- {do: merge, body: {spec: {providerID: "example://b"}}}
---
sequence: a quota refuses what exceeds it
object: {apiVersion: v1, kind: ResourceQuota, metadata: {name: small, namespace: apidiff-quota}, spec: {hard: {configmaps: "1"}}}
steps:
- {do: create}
- {do: merge, path: /status, vary: true, body: {status: {hard: {configmaps: "1"}, used: {configmaps: "1"}}}}
- {do: pause}
- {do: create, path: /api/v1/namespaces/apidiff-quota/configmaps, body: {apiVersion: v1, kind: ConfigMap, metadata: {name: one}}}
---
sequence: requests that are wrong as a whole
object: {apiVersion: v1, kind: ConfigMap, metadata: {name: misused, namespace: apidiff-core}}
steps:
- {do: create, body: {apiVersion: v1, kind: Secret, metadata: {name: misused}}}
- {do: create, body: {apiVersion: v1, kind: ConfigMap, metadata: {name: misused, namespace: another}}}
- {do: create, path: "?dryRun=Some"}
- {do: create, path: "?fieldValidation=Some"}
- {do: create, path: /api/v1/namespaces/apidiff-missing/configmaps, body: {apiVersion: v1, kind: ConfigMap, metadata: {name: misused}}}
- {do: create, path: "?fieldValidation=Ignore", body: {metadata: {name: misused}, unknownField: true}}
- {do: post, body: {apiVersion: v1, kind: ConfigMap, metadata: {name: misused}}}
- {do: get, path: /status}
- {do: get, path: "?resourceVersion=nonsense"}
- {do: list, path: "?resourceVersion=nonsense"}
- {do: list, path: "?limit=many"}
- {do: list, path: "?limit=-1&fieldSelector=metadata.name%3Dmisused"}
- {do: get, path: "?resourceVersion=999999999"}
- {do: apply, path: "?fieldManager=a", body: {apiVersion: v1, kind: Secret}}
- {do: apply, path: "?fieldManager=a", body: {apiVersion: v1, kind: ConfigMap, metadata: {managedFields: [{manager: a}]}}}
- {do: apply, path: "?fieldManager=a", body: {apiVersion: v1, kind: ConfigMap, metadata: {name: another}}}
- {do: deletecollection, path: /api/v1/configmaps}
---
sequence: the objects that every cluster has
object: {apiVersion: v1, kind: ConfigMap, metadata: {name: unused, namespace: apidiff-core}}
steps:
- {do: get, path: /api/v1/namespaces/default}
- {do: get, path: /api/v1/namespaces/kube-system}
- {do: get, path: /apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical}
- {do: get, path: /apis/networking.k8s.io/v1/servicecidrs/kubernetes}
- {do: get, path: /apis/apiregistration.k8s.io/v1/apiservices/v1.apps}
- {do: get, path: /apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/workload-low}
- {do: get, path: /apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/service-accounts}
- {do: get, path: /apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin}
- {do: get, path: "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:aggregate-to-view"}
- {do: get, path: "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:aggregate-to-edit"}
- {do: get, path: "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery"}
- {do: delete, path: "/api/v1/namespaces/default?dryRun=All"}
- {do: delete, path: "/apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical?dryRun=All"}
