apiVersion: v1
kind: Pod
metadata:
  name: flaky
  annotations:
    kwok.sim/run-for: 2s
    # One code for each run. The last repeats.
    kwok.sim/exit-code: 1,OOMKilled
spec:
  containers:
    - name: app
      image: example.com/flaky
