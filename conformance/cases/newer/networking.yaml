apiVersion: v1
kind: Service
metadata: {name: 1st, namespace: apidiff-newer}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: both-families, namespace: apidiff-newer}
spec: {ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6, IPv4], selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: either-family, namespace: apidiff-newer}
spec: {type: NodePort, ipFamilyPolicy: PreferDualStack, trafficDistribution: PreferSameZone, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sloppy, namespace: apidiff-newer}
spec:
  podSelector: {}
  ingress: [{from: [{ipBlock: {cidr: 192.0.2.5/24}}]}]
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.101}
spec: {parentRef: {group: example.com, resource: gateways, namespace: apidiff, name: edge}}
