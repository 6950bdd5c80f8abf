# Each container of a pod uses what the pod's annotations say.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterResourceUsage
metadata:
  name: usage-from-annotation
spec:
  usages:
  - usage:
      cpu:
        expression: >-
          Quantity(!("kwok.x-k8s.io/usage-cpu" in pod.metadata.annotations) ? "1m"
          : pod.metadata.annotations["kwok.x-k8s.io/usage-cpu"])
      memory:
        expression: >-
          Quantity(!("kwok.x-k8s.io/usage-memory" in pod.metadata.annotations) ? "1Mi"
          : pod.metadata.annotations["kwok.x-k8s.io/usage-memory"])
