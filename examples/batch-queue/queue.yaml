apiVersion: v1
kind: Node
metadata:
  name: batch-worker
  labels: {pool: batch}
  annotations: {kwok.x-k8s.io/node: fake}
spec:
  taints:
    - {key: pool, value: batch, effect: NoSchedule}
status:
  capacity: &room {cpu: "4", memory: 16Gi, pods: "110"}
  allocatable: *room
---
apiVersion: batch/v1
kind: Job
metadata:
  name: render
spec:
  completions: 11
  parallelism: 11
  template:
    metadata:
      annotations:
        kwok.sim/run-for: 1s..3s
    spec:
      restartPolicy: Never
      nodeSelector: {pool: batch}
      tolerations:
        - {key: pool, value: batch}
      containers:
        - name: frame
          image: example.com/render
          resources:
            requests: {cpu: "1"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: corrupt-input
spec:
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [42]}
  template:
    metadata:
      annotations:
        kwok.sim/run-for: 1s
        kwok.sim/exit-code: "42"
    spec:
      restartPolicy: Never
      nodeSelector: {pool: batch}
      tolerations:
        - {key: pool, value: batch}
      containers:
        - name: frame
          image: example.com/render
          resources:
            requests: {cpu: "1"}
