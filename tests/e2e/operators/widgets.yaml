# An operator's manifests, as they would be published for a real cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
- name: mutate.widgets.example.com
  sideEffects: None
  admissionReviewVersions: [v1]
  clientConfig:
    service: {namespace: widgets-system, name: widgets-webhook-service, path: /mutate}
  rules: [{apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]
---
apiVersion: v1
kind: Namespace
metadata: {name: widgets-system}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v1beta1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: widgets-system, name: widgets-webhook-service, path: /convert}
---
apiVersion: v1
kind: Secret
metadata: {name: widgets-webhook-server-cert, namespace: widgets-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: widgets-config, namespace: widgets-system}
data:
  config.yaml: |
    leaderElection: {leaderElect: true}
    webhook: {port: 9443}
---
apiVersion: v1
kind: Service
metadata: {name: widgets-webhook-service, namespace: widgets-system}
spec:
  selector: {app: widgets}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: widgets, namespace: widgets-system}
spec:
  selector: {matchLabels: {app: widgets}}
  template:
    metadata: {labels: {app: widgets}}
    spec: {containers: [{name: manager, image: example.com/widgets}]}
