given:
- collection: /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  object:
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: widgets.apidiff.example.com}
    spec:
      group: apidiff.example.com
      scope: Namespaced
      names: {plural: widgets, kind: Widget}
      versions:
      - name: v1
        served: true
        storage: true
        selectableFields: [{jsonPath: .spec.color}]
        additionalPrinterColumns: [{name: Color, type: string, jsonPath: .spec.color}]
        subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}
        schema:
          openAPIV3Schema: &schema
            type: object
            properties:
              spec:
                type: object
                required: [color]
                x-kubernetes-validations: [{rule: "self.replicas <= 100", fieldPath: .replicas}]
                properties:
                  replicas: {type: integer, default: 1, minimum: 0}
                  color: {type: string, maxLength: 10, x-kubernetes-validations: [{rule: self == oldSelf}]}
                  contact: {type: string, format: email}
                  tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                  extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                  ports:
                    type: array
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys: [name]
                    items:
                      type: object
                      required: [name]
                      properties: {name: {type: string}, port: {type: integer}, protocol: {type: string, default: TCP}}
              status: {type: object, properties: {replicas: {type: integer}}}
      - name: v1beta1
        served: true
        storage: false
        deprecated: true
        schema: {openAPIV3Schema: {<<: *schema, description: The older version.}}
---
sequence: managers of a custom resource in two versions
object: {apiVersion: apidiff.example.com/v1, kind: Widget, metadata: {name: shared, namespace: apidiff-custom}, spec: {color: red}}
steps:
- do: apply
  path: ?fieldManager=a
  body: {apiVersion: apidiff.example.com/v1, kind: Widget, spec: {color: red, tags: [a], ports: [{name: a, port: 1}]}}
- do: apply
  path: /apis/apidiff.example.com/v1beta1/namespaces/apidiff-custom/widgets/shared?fieldManager=b
  body: {apiVersion: apidiff.example.com/v1beta1, kind: Widget, spec: {tags: [b], ports: [{name: b, port: 2}]}}
- do: apply
  path: /apis/apidiff.example.com/v1beta1/namespaces/apidiff-custom/widgets/shared?fieldManager=b
  body: {apiVersion: apidiff.example.com/v1beta1, kind: Widget, spec: {ports: [{name: a, port: 2}]}}
- {do: apply, path: "?fieldManager=a", body: {apiVersion: apidiff.example.com/v1, kind: Widget, spec: {color: red}}}
- {do: merge, body: {spec: {color: blue}}}
- {do: merge, body: {spec: {pruned: true}}}
