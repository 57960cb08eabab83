# It decrypts format3 and backup2.tar.gz. Its key guards nothing.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets, widgets.example.com]
  providers:
  - identity: {}
  - aesgcm: {keys: [{name: first, secret: ICAgICAgICAgICAgICAgICAgICAgICAgICAgZmlyc3Q=}]}
