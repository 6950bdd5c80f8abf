# Objects that each rule of later_rules.yaml would refuse or alter.
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: gone}, value: 7, preemptionPolicy: Never}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gone}, handler: a, overhead: {podFixed: {cpu: 10m}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: gone, namespace: shop}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}, data: {a: b}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop}
spec: {volumeName: elsewhere, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: plain, namespace: shop}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: classy, namespace: shop}
spec: {priorityClassName: gone, runtimeClassName: gone, serviceAccountName: gone, containers: [{name: a, image: a}]}
