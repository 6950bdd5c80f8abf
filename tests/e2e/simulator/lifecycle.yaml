apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: slow-start}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: slow}
    matchExpressions: [{key: .status.phase, operator: In, values: [Pending]}]
  delay:
    durationMilliseconds: 3000
    durationFrom: {expressionFrom: .metadata.annotations.delay}
  steps:
  - event: {type: Normal, reason: SlowStart, message: started}
  - patch:
      subresource: status
      template: "status: {phase: Running, message: {{ .metadata.uid }} }"
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: short-jitter}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: jitter}
    matchExpressions: [{key: .status.phase, operator: In, values: [Running]}]
  delay: {durationMilliseconds: 4000, jitterDurationMilliseconds: 500}
  next: {statusTemplate: "phase: Succeeded"}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: bounded-delete}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: bounded}
    matchExpressions: [{key: .metadata.deletionTimestamp, operator: Exists}]
  delay:
    durationMilliseconds: 3600000
    jitterDurationFrom: {expressionFrom: .metadata.deletionTimestamp}
  next: {delete: true}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: spinner}
spec:
  resourceRef: {kind: Pod}
  selector: {matchLabels: {case: spin}}
  steps:
  - patch:
      template: 'metadata: {annotations: {turns: "{{ add .metadata.annotations.turns 1 }}"}}'
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: refused}
spec:
  resourceRef: {kind: Pod}
  selector: {matchLabels: {case: refused}}
  next: {statusTemplate: "podIP: not-an-address"}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: endless}
spec:
  resourceRef: {kind: Pod}
  selector: {matchLabels: {case: endless}}
  next:
    statusTemplate: "{{ range until 5000 }}{{ range until 5000 }}{{ range until 5000 }}{{ end }}{{ end }}{{ end }}"
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: misspelt}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchExpresions: [{key: .metadata.deletionTimestamp, operator: Exists}]
  next: {delete: true}
