# Holds a labelled node NotReady. It recovers when the label is removed.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-not-ready
spec:
  resourceRef:
    apiGroup: v1
    kind: Node
  selector:
    matchLabels:
      node-not-ready.stage.kwok.x-k8s.io: "true"
    matchExpressions:
    - key: .status.phase
      operator: In
      values: [Running]
  weight: 10000
  weightFrom:
    expressionFrom: .metadata.annotations["node-not-ready.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["node-not-ready.stage.kwok.x-k8s.io/delay"]
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["node-not-ready.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      {{- $cause := get .metadata.annotations "node-not-ready.stage.kwok.x-k8s.io/type" }}
      {{- $reason := get .metadata.annotations "node-not-ready.stage.kwok.x-k8s.io/reason" | default "nodeFailed" }}
      {{- $message := get .metadata.annotations "node-not-ready.stage.kwok.x-k8s.io/message" | default "node failed" }}
      conditions:
      {{- range NodeConditions }}
      - type: {{ .type }}
        {{- if eq .type "Ready" $cause }}
        status: {{ ternary "False" "True" (eq .type "Ready") | Quote }}
        reason: {{ Quote $reason }}
        message: {{ Quote $message }}
        {{- else }}
        status: {{ Quote .status }}
        reason: {{ .reason }}
        message: {{ .message }}
        {{- end }}
        lastHeartbeatTime: {{ $now }}
        lastTransitionTime: {{ $now }}
      {{- end }}
---
# Fails the named container of a running pod, or all of them.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-container-running-failed
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchLabels:
      pod-container-running-failed.stage.kwok.x-k8s.io: "true"
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Running]
  weight: 10000
  weightFrom:
    expressionFrom: .metadata.annotations["pod-container-running-failed.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-container-running-failed.stage.kwok.x-k8s.io/delay"]
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-container-running-failed.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      {{- $chosen := get .metadata.annotations "pod-container-running-failed.stage.kwok.x-k8s.io/container-name" }}
      {{- $code := get .metadata.annotations "pod-container-running-failed.stage.kwok.x-k8s.io/exit-code" | default 1 | int }}
      {{- $reason := get .metadata.annotations "pod-container-running-failed.stage.kwok.x-k8s.io/reason" | default "containerFailed" | Quote }}
      {{- $message := get .metadata.annotations "pod-container-running-failed.stage.kwok.x-k8s.io/message" | default "container failed" | Quote }}
      phase: Failed
      conditions:
      {{- range list "ContainersReady" "Ready" }}
      - type: {{ . }}
        status: "False"
        reason: PodFailed
        message: null
        lastTransitionTime: {{ $now }}
      {{- end }}
      containerStatuses:
      {{- range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        {{- if eq ($chosen | default .name) .name }}
        ready: false
        started: false
        state:
          terminated:
            exitCode: {{ $code }}
            reason: {{ $reason }}
            message: {{ $message }}
            startedAt: {{ $now }}
            finishedAt: {{ $now }}
        {{- else }}
        ready: true
        started: true
        state:
          running:
            startedAt: {{ $now }}
        {{- end }}
      {{- end }}
---
# Fails the named init container of a pending pod, or all of them.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-init-container-running-failed
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchLabels:
      pod-init-container-running-failed.stage.kwok.x-k8s.io: "true"
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Pending]
  weight: 10000
  weightFrom:
    expressionFrom: .metadata.annotations["pod-init-container-running-failed.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-init-container-running-failed.stage.kwok.x-k8s.io/delay"]
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-init-container-running-failed.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      {{- $chosen := get .metadata.annotations "pod-init-container-running-failed.stage.kwok.x-k8s.io/container-name" }}
      {{- $code := get .metadata.annotations "pod-init-container-running-failed.stage.kwok.x-k8s.io/exit-code" | default 1 | int }}
      {{- $reason := get .metadata.annotations "pod-init-container-running-failed.stage.kwok.x-k8s.io/reason" | default "initContainerError" | Quote }}
      {{- $message := get .metadata.annotations "pod-init-container-running-failed.stage.kwok.x-k8s.io/message" | default "initContainer reported errors" | Quote }}
      phase: Failed
      conditions:
      - type: Initialized
        status: "False"
        reason: ContainersNotInitialized
        message: null
        lastTransitionTime: {{ $now }}
      {{- range list "ContainersReady" "Ready" }}
      - type: {{ . }}
        status: "False"
        reason: PodFailed
        message: null
        lastTransitionTime: {{ $now }}
      {{- end }}
      {{- with .spec.initContainers }}
      initContainerStatuses:
      {{- range . }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        {{- if eq ($chosen | default .name) .name }}
        ready: false
        started: false
        state:
          terminated:
            exitCode: {{ $code }}
            reason: {{ $reason }}
            message: {{ $message }}
            startedAt: {{ $now }}
            finishedAt: {{ $now }}
        {{- else }}
        ready: true
        started: false
        state:
          terminated:
            exitCode: 0
            reason: Completed
            startedAt: {{ $now }}
            finishedAt: {{ $now }}
        {{- end }}
      {{- end }}
      {{- end }}
      containerStatuses:
      {{- range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: false
        started: false
        state:
          waiting:
            reason: PodInitializing
      {{- end }}
