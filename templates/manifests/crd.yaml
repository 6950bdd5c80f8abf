# What the CRDs of all twelve kinds share; names, scope and description are filled in per kind.
# The server keeps `spec` as written, so that the simulator can name a misspelt field.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: kwok.x-k8s.io
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
