# Usage for pods that no rule of the user's covers. It is per container, so a pod with two uses twice as much.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterResourceUsage
metadata:
  name: usage-from-annotation
spec:
  usages:
  - usage:
      # `map` only gives the annotation's key a name. Without the annotation, a container idles.
      cpu:
        expression: >-
          ["kwok.x-k8s.io/usage-cpu"].map(key,
          Quantity(key in pod.metadata.annotations ? pod.metadata.annotations[key] : "1m"))[0]
      memory:
        expression: >-
          ["kwok.x-k8s.io/usage-memory"].map(key,
          Quantity(key in pod.metadata.annotations ? pod.metadata.annotations[key] : "1Mi"))[0]
