# Fields whose gates differ between the profiles.
apiVersion: v1
kind: Pod
metadata: {name: restarting, namespace: apidiff-newer}
spec:
  automountServiceAccountToken: false
  volumes: [{name: settings, emptyDir: {}}]
  initContainers:
  - name: sidecar
    image: app
    restartPolicy: Always
    lifecycle: {preStop: {sleep: {seconds: 1}}}
  containers:
  - name: app
    image: app
    restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
    restartPolicy: Never
---
apiVersion: v1
kind: Pod
metadata: {name: from-files, namespace: apidiff-newer}
spec:
  automountServiceAccountToken: false
  volumes: [{name: settings, emptyDir: {}}]
  containers:
  - name: app
    image: app
    env: [{name: MODE, valueFrom: {fileKeyRef: {volumeName: settings, path: app.env, key: MODE, optional: true}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: from-images, namespace: apidiff-newer}
spec:
  automountServiceAccountToken: false
  containers: [{name: app, image: app, volumeMounts: [{name: model, mountPath: /model, subPath: weights}]}]
  volumes:
  - {name: model, image: {reference: "shop/model:1", pullPolicy: IfNotPresent}}
  - name: trust
    projected:
      sources:
      - clusterTrustBundle: {signerName: example.com/signer, labelSelector: {matchLabels: {live: "true"}}, optional: true, path: ca.pem}
      - podCertificate: {signerName: example.com/signer, keyType: ECDSAP256, maxExpirationSeconds: 7200, keyPath: key.pem, certificateChainPath: chain.pem}
---
apiVersion: v1
kind: Pod
metadata: {name: relaxed, namespace: apidiff-newer}
spec:
  automountServiceAccountToken: false
  dnsConfig: {searches: [_sip._tcp.example.com, "."]}
  containers:
  - {name: app, image: app, env: [{name: "1st:name", value: x}], lifecycle: {preStop: {sleep: {seconds: 0}}}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: unwise, namespace: apidiff-newer}
template:
  metadata: {annotations: {seccomp.security.alpha.kubernetes.io/pod: runtime/default, container.apparmor.security.beta.kubernetes.io/app: runtime/default}}
  spec:
    nodeSelector: {beta.kubernetes.io/arch: amd64}
    imagePullSecrets: [{name: pull}]
    hostAliases: [{ip: 192.0.2.010, hostnames: [old]}]
    containers: [{name: app, image: app, resources: {requests: {memory: 100m}}}]
