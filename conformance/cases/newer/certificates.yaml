apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: apidiff-request}
spec:
  signerName: example.com/signer
  expirationSeconds: 3600
  usages: [client auth, digital signature]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUk1FVUNBUUF3RWpFUU1BNEdBMVVFQXd3SFlYQnBaR2xtWmpBcU1BVUdBeXRsY0FNaEFGNERlcU4xb0FuNQpobkV4ZjlNSzFLdXZYVjQrRitQUm1sbFdqKy9ZUE5hUG9BQXdCUVlESzJWd0EwRUFBVnRRMXFrbnhLZkxvUGJlClZ3OGtoNmpmczJPVXJVeWtmSjNRdnh2WkNsRDFpK21UTjkycll5Sk5LWG1HQ2oxbitYbUJndWtBd3FDTzZMTkcKeWJOV0NBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
---
apiVersion: certificates.k8s.io/v1beta1
kind: ClusterTrustBundle
metadata: {name: "example.com:signer:apidiff"}
spec:
  signerName: example.com/signer
  trustBundle: |
    -----BEGIN CERTIFICATE-----
    MIIBOjCB7aADAgECAhQSsP9FURfazj4j8UX8xRAvJoBxjDAFBgMrZXAwEjEQMA4G
    A1UEAwwHYXBpZGlmZjAgFw0yNjEyMzExMjExNDFaGA8yMTI2MTIwNzEyMTE0MVow
    EjEQMA4GA1UEAwwHYXBpZGlmZjAqMAUGAytlcAMhAF4DeqN1oAn5hnExf9MK1Kuv
    XV4+F+PRmllWj+/YPNaPo1MwUTAdBgNVHQ4EFgQUn4tVVbj2aO9QfABiG9y16quG
    61MwHwYDVR0jBBgwFoAUn4tVVbj2aO9QfABiG9y16quG61MwDwYDVR0TAQH/BAUw
    AwEB/zAFBgMrZXADQQDMc6jqM48kXglzFdaiDjovkc8MgCRt+ujILEsbUMCSNKG9
    GprA2C9ZFUOMPpWqbESNwftAThh3fPJokf7EO2IF
    -----END CERTIFICATE-----
