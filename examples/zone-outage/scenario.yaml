apiVersion: kwok.sim/v1alpha1
kind: Scenario
metadata:
  name: A zone outage
spec:
  seed: 1
  nodePools:
  - name: cpu
    replicas: 6
    zones: [a, b, c]
    allocatable: {cpu: 16, memory: 64Gi}
  workloads:
  - generate:
      jobs: 36
      arrival: {exponential: {mean: 30s}}
      duration: {uniform: {min: 6m, max: 12m}}
      sizes: [{cpu: 4, memory: 8Gi}]
  timeline:
  - {at: 10m, fail: {zone: a}, for: 15m}
  variants:
  - name: six
  - name: nine
    nodePools: [{name: cpu, replicas: 9}]
  expect:
  - variants.six.evictions > 0
  - variants.six.completed == 36 && variants.nine.completed == 36
