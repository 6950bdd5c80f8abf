apiVersion: batch/v1
kind: Job
metadata:
  name: render
spec:
  completions: 10
  parallelism: 10
  backoffLimit: 20
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: render, image: renderer}
