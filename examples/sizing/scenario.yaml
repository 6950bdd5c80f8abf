apiVersion: kwok.sim/v1alpha1
kind: Scenario
metadata:
  name: How many nodes the workload needs
spec:
  seed: 1
  nodePools:
  - name: cpu
    replicas: 1
    allocatable: {cpu: 24, memory: 96Gi}
    pricePerHour: 1.2
  workloads:
  - generate:
      jobs: 30
      arrival: {exponential: {mean: 20s}}
      duration: {logNormal: {median: 4m, sigma: 0.5}}
      sizes: [{cpu: 4, memory: 8Gi}]
  variants:
  - name: one
  - name: two
    nodePools: [{name: cpu, replicas: 2}]
  - name: three
    nodePools: [{name: cpu, replicas: 3}]
  expect:
  - variants.one.waitSeconds.p95 > 60
  - variants.three.waitSeconds.p95 < 60
