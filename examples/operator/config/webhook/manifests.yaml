apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: app}
webhooks:
  - name: mutate.example.setpoint.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: system, name: webhook-service, path: /mutate-example-setpoint-dev-v1-app}
    rules:
      - {apiGroups: [example.setpoint.dev], apiVersions: [v1], resources: [apps], operations: [CREATE, UPDATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: app}
webhooks:
  - name: validate.example.setpoint.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: system, name: webhook-service, path: /validate-example-setpoint-dev-v1-app}
    rules:
      - {apiGroups: [example.setpoint.dev], apiVersions: [v1], resources: [apps], operations: [CREATE, UPDATE]}
