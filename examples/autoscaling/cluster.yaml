apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options:
  enable: [metrics-server]
componentsPatches:
- name: kube-controller-manager
  extraArgs:
  # A real cluster looks every 15 s, and waits 5 minutes before it scales down.
  - {key: horizontal-pod-autoscaler-sync-period, value: 2s}
  - {key: horizontal-pod-autoscaler-downscale-stabilization, value: 5s}
---
# Every container uses the CPU that its node's `load` label names, so one label steers all the pods,
# new ones included.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterResourceUsage
metadata:
  name: load-from-node
spec:
  usages:
  - usage:
      cpu:
        expression: 'Quantity("load" in node.metadata.labels ? node.metadata.labels.load : "10m")'
      memory:
        value: 64Mi
