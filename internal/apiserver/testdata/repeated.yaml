# What the conformance cases lack: some kinds, and writes whose defaults or normal forms differ from what is sent.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: &subresources
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
    schema: &schema
      openAPIV3Schema:
        type: object
        properties:
          spec: &part
            type: object
            properties:
              replicas: {type: integer, default: 1}
              ratio: {type: number}
              nothing: {type: string}
              ports: {type: array, items: {type: object, properties: {port: {type: integer}, protocol: {type: string, default: TCP}}}}
          status: *part
  - {name: v2, served: true, storage: false, subresources: *subresources, schema: *schema}
status: # as the server would have it, which would otherwise write it back
  storedVersions: [v1]
  acceptedNames: {plural: gadgets, singular: gadget, kind: Gadget, listKind: GadgetList}
  conditions:
  - {type: NamesAccepted, status: "True", reason: NoConflicts, message: no conflicts found, lastTransitionTime: "2000-01-01T00:00:00Z"}
  - {type: Established, status: "True", reason: InitialNamesAccepted, lastTransitionTime: "2000-01-01T00:00:00Z"}
---
{apiVersion: example.com/v1, kind: Gadget, metadata: {name: stored-version, labels: {}, finalizers: []}, spec: {ratio: 2.0, ports: [{port: 80}]}, status: {ports: [{port: 80}]}}
---
{apiVersion: example.com/v2, kind: Gadget, metadata: {name: other-version, creationTimestamp: null}, spec: {ports: [{port: 80}]}, status: {ports: [{port: 80}]}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.example.com}
spec: {group: local.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
status: {conditions: [{type: Available, status: "True", reason: Local, message: Local APIServices are always available}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: with-claims}
spec:
  serviceName: db
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: "db:1", resources: {limits: {cpu: 1000m}}}]}}
  volumeClaimTemplates:
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: typed}, spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}
  - {metadata: {name: bare}, spec: *claim}
---
apiVersion: v1
kind: Pod
metadata: {name: plain}
spec:
  automountServiceAccountToken: false
  containers: [{name: c, image: "web:1", resources: {limits: {cpu: 0.5}}}]
status:
  podIP: 10.0.0.1
  conditions: [{type: example.com/ok, status: "True", lastTransitionTime: "2024-05-01T12:00:00.5+02:00"}]
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: request}
spec:
  signerName: example.com/signer
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIRk1HNENBUUF3RERFS01BZ0dBMVVFQXd3QllUQlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQQpCQnNqbEs1cjBOdU9udTM1MlRpUklHcUNnVXJPeFQwRi9wbWdrWmFEdXZnVGtkc3B2VHUrVXcyb0UzZy9HcDE3CnJJcitCUjFWRTlRd2xIei96aEFWbENlZ0FEQUtCZ2dxaGtqT1BRUURBZ05IQURCRUFpQUpSUjJtMkRXa1FlSGkKWENrQ1I4Ty94d2pJSWVwalV5NEZDZmE0dUc0MldRSWdJbHdBWW5aRDZFaUtXOEJtZTZrVXNtZzNCUzZzNU9qdQpKOGF5T1lzVkRCdz0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
status:
  conditions: [{type: Approved, status: "True", reason: Tested}, {type: Seen, status: "True"}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: active}, status: {phase: Active}}
---
{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 10.9.9.9}, spec: {parentRef: {resource: services, name: a}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: labels}
spec:
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{apiGroups: [example.com], apiVersions: ["*"], resources: [gadgets], operations: [CREATE, UPDATE]}]}
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/spec/ports/0/port', value: 8080}]"}}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: labels}, spec: {policyName: labels}}
---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: queued}, spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: queued}
spec: {priorityLevelConfiguration: {name: global-default}}
status: # as the server would have it, which would otherwise write it back
  conditions:
  - {type: Dangling, status: "False", reason: Found, message: The priority level "global-default" exists., lastTransitionTime: "2000-01-01T00:00:00Z"}
---
apiVersion: certificates.k8s.io/v1
kind: ClusterTrustBundle
metadata: {name: anchors}
spec:
  trustBundle: |
    -----BEGIN CERTIFICATE-----
    MIIBMDCB46ADAgECAhR146loppdw4GbMpwbCOuakgZzn3jAFBgMrZXAwDTELMAkG
    A1UEAwwCY2EwIBcNMjYxMjMxMTIyMTUxWhgPMjEyNjEyMDcxMjIxNTFaMA0xCzAJ
    BgNVBAMMAmNhMCowBQYDK2VwAyEAj3nwV8Qj+7HY0N8BjGtCsB0RmzON7nlrIY1/
    BMaPbcKjUzBRMB0GA1UdDgQWBBQNghaLW7ym0jDD0Md8EzmgvTrMKTAfBgNVHSME
    GDAWgBQNghaLW7ym0jDD0Md8EzmgvTrMKTAPBgNVHRMBAf8EBTADAQH/MAUGAytl
    cANBAPUXg6TQD+np+zcw4NfeFNXJMKnB86++lqz708DSCaWpm6oe+7UgGRqMlMVY
    OivXRse83H40dL8V2DWnjQ3Crw8=
    -----END CERTIFICATE-----
---
apiVersion: certificates.k8s.io/v1
kind: PodCertificateRequest
metadata: {name: web}
spec: {signerName: example.com/a, podName: web, podUID: a, serviceAccountName: web, serviceAccountUID: b, nodeName: one, nodeUID: c,
  stubPKCS10Request: MH8wMwIBADAAMCowBQYDK2VwAyEAklx1/RJL0GnNbGNA8UX4My1UC6nUtQ5UcK1tkxMGatKgADAFBgMrZXADQQBdbYZk+mxCaksYfTDNUIiAHMtzdsmEFp0o8Qo8dkZsS3WRtMjQd8xVhsy56Ijl4tXkAMaDEJP59WWhSwoFY/IN}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: hot}, spec: {deviceSelector: {}, taint: {key: hot, effect: NoSchedule}}}
---
{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: leases}, spec: {resource: {group: coordination.k8s.io, resource: leases}}}
---
# A quantity in an atomic list must not make that list look changed.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: by-memory}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 3
  metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 16Gi}}}]
