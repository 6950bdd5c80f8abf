# Hands every pod to the kubelet model. Any other stage that matches a pod goes first.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-kubelet
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector: {}
  steps:
  - kubelet: {}
