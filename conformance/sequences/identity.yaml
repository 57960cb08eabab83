sequence: ask for tokens and reviews
object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: robot, namespace: apidiff-identity}}
steps:
- {do: post, path: /token, body: {apiVersion: authentication.k8s.io/v1, kind: TokenRequest, spec: {audiences: [vault]}}}
- {do: create}
- {do: create, path: /api/v1/namespaces/apidiff-identity/secrets, body: {apiVersion: v1, kind: Secret, metadata: {name: anchor}}}
- do: post
  path: /token
  vary: true
  body:
    apiVersion: authentication.k8s.io/v1
    kind: TokenRequest
    spec: {audiences: [vault], expirationSeconds: 600, boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor}}
- {do: post, path: /apis/authentication.k8s.io/v1/tokenreviews, vary: true, body: {apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: nonsense}}}
- {do: post, path: /apis/authentication.k8s.io/v1/selfsubjectreviews, body: {apiVersion: authentication.k8s.io/v1, kind: SelfSubjectReview}}
- do: post
  path: /apis/authorization.k8s.io/v1/subjectaccessreviews
  vary: true
  body:
    apiVersion: authorization.k8s.io/v1
    kind: SubjectAccessReview
    spec:
      user: system:kube-scheduler
      resourceAttributes: {verb: list, resource: pods, labelSelector: {requirements: [{key: app, operator: Exists}]}}
- do: post
  path: /apis/authorization.k8s.io/v1/namespaces/apidiff-identity/localsubjectaccessreviews
  vary: true
  body: {apiVersion: authorization.k8s.io/v1, kind: LocalSubjectAccessReview, spec: {user: ada, resourceAttributes: {namespace: apidiff-identity, verb: get}}}
- do: post
  path: /apis/authorization.k8s.io/v1/selfsubjectaccessreviews
  vary: true
  body: {apiVersion: authorization.k8s.io/v1, kind: SelfSubjectAccessReview, spec: {nonResourceAttributes: {verb: get, path: /healthz}}}
---
sequence: approve and sign a request
object:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: apidiff-approved}
  spec:
    signerName: example.com/signer
    usages: [client auth]
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUk1FVUNBUUF3RWpFUU1BNEdBMVVFQXd3SFlYQnBaR2xtWmpBcU1BVUdBeXRsY0FNaEFGNERlcU4xb0FuNQpobkV4ZjlNSzFLdXZYVjQrRitQUm1sbFdqKy9ZUE5hUG9BQXdCUVlESzJWd0EwRUFBVnRRMXFrbnhLZkxvUGJlClZ3OGtoNmpmczJPVXJVeWtmSjNRdnh2WkNsRDFpK21UTjkycll5Sk5LWG1HQ2oxbitYbUJndWtBd3FDTzZMTkcKeWJOV0NBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
steps:
- {do: create}
- {do: merge, path: /status, body: &approved {status: {conditions: [{type: Approved, status: "True", reason: Checked}]}}}
- {do: merge, path: /approval, body: &signed {status: {certificate: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJPakNCN2FBREFnRUNBaFFTc1A5RlVSZmF6ajRqOFVYOHhSQXZKb0J4akRBRkJnTXJaWEF3RWpFUU1BNEcKQTFVRUF3d0hZWEJwWkdsbVpqQWdGdzB5TmpFeU16RXhNakV4TkRGYUdBOHlNVEkyTVRJd056RXlNVEUwTVZvdwpFakVRTUE0R0ExVUVBd3dIWVhCcFpHbG1aakFxTUFVR0F5dGxjQU1oQUY0RGVxTjFvQW41aG5FeGY5TUsxS3V2ClhWNCtGK1BSbWxsV2orL1lQTmFQbzFNd1VUQWRCZ05WSFE0RUZnUVVuNHRWVmJqMmFPOVFmQUJpRzl5MTZxdUcKNjFNd0h3WURWUjBqQkJnd0ZvQVVuNHRWVmJqMmFPOVFmQUJpRzl5MTZxdUc2MU13RHdZRFZSMFRBUUgvQkFVdwpBd0VCL3pBRkJnTXJaWEFEUVFETWM2anFNNDhrWGdsekZkYWlEam92a2M4TWdDUnQrdWpJTEVzYlVNQ1NOS0c5CkdwckEyQzlaRlVPTVBwV3FiRVNOd2Z0QVRoaDNmUEpva2Y3RU8ySUYKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=}}}
- {do: merge, path: /approval, body: *approved, vary: true}
- {do: get, path: /approval}
- {do: pause}
- {do: update, path: /approval}
- {do: merge, path: "/approval?dryRun=All", body: {metadata: {labels: {a: b}}, spec: {usages: [server auth]}}}
- {do: json, path: /approval, body: [{op: add, path: /status/conditions/-, value: {type: Denied, status: "True"}}]}
- {do: merge, path: /approval, body: {status: {conditions: null}}}
- {do: merge, path: /status, body: {status: {certificate: bm8gY2VydA==}}}
- {do: merge, path: /status, body: *signed}
- {do: merge, path: /status, body: {status: {certificate: null}}}
- {do: get, as: Table}
