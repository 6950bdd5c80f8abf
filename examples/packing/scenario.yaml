apiVersion: kwok.sim/v1alpha1
kind: Scenario
metadata:
  name: Packing against spreading
spec:
  seed: 1
  nodePools:
  - name: gpu
    replicas: 8
    allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
    pricePerHour: 30
  workloads:
  - generate:
      jobs: 40
      arrival: {exponential: {mean: 20s}}
      duration: {uniform: {min: 3m, max: 12m}}
      sizes:
      - {weight: 9, cpu: 4, memory: 32Gi, gpu: 1}
      - {weight: 1, cpu: 32, memory: 256Gi, gpu: 8}
  variants:
  - name: spread
  - name: pack
    options: {kubeSchedulerConfig: pack.yaml}
  expect:
  - variants.pack.completed == 40
  - variants.pack.waitSeconds.mean < variants.spread.waitSeconds.mean
  - variants.pack.fragmentation["nvidia.com/gpu"] < variants.spread.fragmentation["nvidia.com/gpu"]
