apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: hosts, namespace: apidiff-more, annotations: {kubernetes.io/ingress.class: edge}}
spec:
  ingressClassName: edge
  defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: assets}}
  tls: [{hosts: ["*.example.com"], secretName: cert}]
  rules:
  - host: "*.example.com"
    http: {paths: [{path: /a, pathType: ImplementationSpecific, backend: {service: {name: web, port: {name: http}}}}]}
  - host: b.example.com
  - host: c.example.com
  - host: d.example.com
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: apidiff-more-edge}
spec:
  controller: example.com/edge
  parameters: {kind: ConfigMap, name: edge, scope: Namespace, namespace: apidiff-more}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: egress, namespace: apidiff-more}
spec:
  egress:
  - to: [{ipBlock: {cidr: "2001:db8::/32", except: ["2001:db8:1::/48"]}}]
    ports: [{port: 80, endPort: 81}, {port: dns, protocol: UDP}]
---
# Of a family that the cluster does not use, so that no Service gets an address from it.
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: apidiff-more-range}
spec: {cidrs: ["2001:db8::/112"]}
