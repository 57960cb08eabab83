apiVersion: v1
kind: Pod
metadata: {name: gated-fields, namespace: apidiff-more}
spec:
  automountServiceAccountToken: false
  hostnameOverride: other
  containers:
  - name: app
    image: app
    lifecycle: {stopSignal: SIGUSR1}
  volumes:
  - {name: model, image: {reference: "shop/model:1"}}
  - name: trust
    projected:
      sources:
      - clusterTrustBundle: {name: roots, path: roots.pem}
      - podCertificate: {signerName: example.com/signer, keyType: ED25519, credentialBundlePath: id.pem}
---
apiVersion: v1
kind: Pod
metadata: {name: sized, namespace: apidiff-more, labels: {app: sized, track: stable}}
spec:
  automountServiceAccountToken: false
  hostUsers: false
  resources: {limits: {cpu: "2", memory: 1Gi}, requests: {cpu: "1"}}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}, {name: nic, resourceClaimName: nic}]
  securityContext: {supplementalGroupsPolicy: Strict, seLinuxChangePolicy: Recursive, appArmorProfile: {type: Localhost, localhostProfile: shop}}
  topologySpreadConstraints:
  - {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: sized}}, matchLabelKeys: [track]}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, labelSelector: {matchLabels: {app: sized}}, mismatchLabelKeys: [track]}
  containers:
  - name: app
    image: app
    resources: {requests: {cpu: 500m}, limits: {memory: 512Mi}, claims: [{name: gpu, request: first}]}
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
    securityContext: {procMount: Unmasked, runAsGroup: 5}
    lifecycle: {preStop: {tcpSocket: {port: 80}}, postStart: {exec: {command: [warm]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: windows, namespace: apidiff-more}
spec:
  automountServiceAccountToken: false
  os: {name: windows}
  hostNetwork: true
  securityContext: {windowsOptions: {hostProcess: true, runAsUserName: ContainerUser, gmsaCredentialSpecName: shop}}
  containers: [{name: app, image: app, securityContext: {windowsOptions: {hostProcess: true, gmsaCredentialSpec: "{}"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: disks, namespace: apidiff-more}
spec:
  automountServiceAccountToken: false
  containers: [{name: app, image: app}]
  volumes:
  - {name: iscsi, iscsi: {targetPortal: "192.0.2.1:3260", iqn: "iqn.2001-04.com.example:disk", lun: 1}}
  - {name: fc, fc: {targetWWNs: [500a0982991b8dc5], lun: 2}}
  - {name: aws, awsElasticBlockStore: {volumeID: vol-1, partition: 1}}
  - {name: azure, azureDisk: {diskName: d, diskURI: "https://example.com/d.vhd", cachingMode: None, kind: Shared}}
  - {name: file, azureFile: {secretName: s, shareName: s}}
  - {name: git, gitRepo: {repository: r, directory: src}}
  - {name: flex, flexVolume: {driver: example.com/d, options: {a: b}}}
  - name: clone
    ephemeral:
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOncePod]
          resources: {requests: {storage: 1Gi}}
          dataSource: {kind: PersistentVolumeClaim, name: golden}
          volumeAttributesClassName: gold
