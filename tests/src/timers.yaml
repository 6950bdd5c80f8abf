apiVersion: v1
kind: Pod
metadata: {name: evicted}
spec:
  nodeName: node-000000
  containers: [{name: app, image: app}]
  tolerations:
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
---
apiVersion: v1
kind: Pod
metadata:
  name: crashing
  annotations: {kwok.sim/run-for: 1s, kwok.sim/exit-code: "1"}
spec: {nodeName: node-000001, containers: [{name: app, image: app}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: each-minute}
spec:
  schedule: "* * * * *"
  jobTemplate:
    metadata: {labels: {from: cron}}
    spec:
      template:
        spec: {nodeName: node-000001, restartPolicy: Never, containers: [{name: app, image: app}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: failing}
spec:
  backoffLimit: 3
  template:
    metadata: {annotations: {kwok.sim/exit-code: "1"}}
    spec: {nodeName: node-000001, restartPolicy: Never, containers: [{name: app, image: app}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: overdue}
spec:
  activeDeadlineSeconds: 45
  template:
    metadata: {annotations: {kwok.sim/run-for: 1h}}
    spec: {nodeName: node-000002, restartPolicy: Never, containers: [{name: app, image: app}]}
---
apiVersion: batch/v1
kind: Job
# The finalizer keeps the time of its deletion to be read.
metadata: {name: expiring, finalizers: [example.com/keep]}
spec:
  ttlSecondsAfterFinished: 50
  template:
    spec: {nodeName: node-000002, restartPolicy: Never, containers: [{name: app, image: app}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: idle}
spec:
  replicas: 3
  selector: {matchLabels: {app: idle}}
  template:
    metadata: {labels: {app: idle}}
    spec:
      nodeName: node-000002
      containers: [{name: app, image: app, resources: {requests: {memory: 1Gi}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: idle}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: idle}
  maxReplicas: 3
  metrics:
  - type: Resource
    resource: {name: memory, target: {type: Utilization, averageUtilization: 90}}
  # Half-way between two of the controller's looks, which are 15 s apart.
  behavior: {scaleDown: {stabilizationWindowSeconds: 38}}
