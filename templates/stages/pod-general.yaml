# The pod gets its addresses, and its containers wait.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-create
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: NotIn
      values: [Running, Succeeded, Failed]
    - key: .status.podIP
      operator: DoesNotExist
    - key: .status.containerStatuses[].name
      operator: DoesNotExist
  weight: 1
  weightFrom:
    expressionFrom: .metadata.annotations["pod-create.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-create.stage.kwok.x-k8s.io/delay"]
    jitterDurationMilliseconds: 5000
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-create.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    event:
      type: Normal
      reason: Created
      message: Created container
    statusTemplate: |
      {{- $now := Now | Quote }}
      {{- define "names" }}[{{ range $index, $_ := . }}{{ if $index }} {{ end }}{{ .name }}{{ end }}]{{ end }}
      phase: Pending
      conditions:
      {{- with .spec.initContainers }}
      - type: Initialized
        status: "False"
        reason: ContainersNotInitialized
        message: 'containers with incomplete status: {{ template "names" . }}'
        lastTransitionTime: {{ $now }}
      {{- else }}
      - type: Initialized
        status: "True"
        reason: null
        message: null
        lastTransitionTime: {{ $now }}
      {{- end }}
      {{- range list "ContainersReady" "Ready" }}
      - type: {{ . }}
        status: "False"
        reason: ContainersNotReady
        message: 'containers with unready status: {{ template "names" $.spec.containers }}'
        lastTransitionTime: {{ $now }}
      {{- end }}
      {{- range .spec.readinessGates }}
      - type: {{ Quote .conditionType }}
        status: "True"
        lastTransitionTime: {{ $now }}
      {{- end }}
      {{- with .spec.initContainers }}
      initContainerStatuses:
      {{- range . }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: false
        started: false
        state:
          waiting:
            reason: PodInitializing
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
            reason: {{ if $.spec.initContainers }}PodInitializing{{ else }}ContainerCreating{{ end }}
      {{- end }}
      {{- $hostIPs := NodeIPsWith .spec.nodeName }}
      {{- $podIPs := PodIPsWith .spec.nodeName (.spec.hostNetwork | default false) .metadata.uid .metadata.name .metadata.namespace }}
      {{- range $field, $ips := dict "hostIP" $hostIPs "podIP" $podIPs }}
      {{- if $ips }}
      {{ $field }}: {{ first $ips | Quote }}
      {{ $field }}s:
      {{- range $ips }}
      - ip: {{ Quote . }}
      {{- end }}
      {{- end }}
      {{- end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-init-container-running
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Pending]
    - key: .status.conditions[] | select(.type == "Initialized") | .status
      operator: NotIn
      values: ["True"]
    - key: .status.initContainerStatuses[].state.waiting
      operator: Exists
  weight: 1
  weightFrom:
    expressionFrom: .metadata.annotations["pod-init-container-running.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-init-container-running.stage.kwok.x-k8s.io/delay"]
    jitterDurationMilliseconds: 5000
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-init-container-running.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      {{- with .spec.initContainers }}
      initContainerStatuses:
      {{- range . }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: true
        started: true
        state:
          running:
            startedAt: {{ $now }}
      {{- end }}
      {{- end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-init-container-completed
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Pending]
    - key: .status.initContainerStatuses[].state.running
      operator: Exists
  weight: 1
  weightFrom:
    expressionFrom: .metadata.annotations["pod-init-container-completed.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-init-container-completed.stage.kwok.x-k8s.io/delay"]
    jitterDurationMilliseconds: 5000
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-init-container-completed.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      conditions:
      - type: Initialized
        status: "True"
        reason: null
        message: null
        lastTransitionTime: {{ $now }}
      {{- with .spec.initContainers }}
      initContainerStatuses:
      {{- range . }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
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
      containerStatuses:
      {{- range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: false
        started: false
        state:
          waiting:
            reason: ContainerCreating
      {{- end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-ready
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Pending]
    - key: .status.conditions[] | select(.type == "Initialized") | .status
      operator: In
      values: ["True"]
    - key: .status.containerStatuses[].state.running
      operator: DoesNotExist
  weight: 1
  weightFrom:
    expressionFrom: .metadata.annotations["pod-ready.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-ready.stage.kwok.x-k8s.io/delay"]
    jitterDurationMilliseconds: 5000
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-ready.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      phase: Running
      startTime: {{ $now }}
      conditions:
      {{- range list "ContainersReady" "Ready" }}
      - type: {{ . }}
        status: "True"
        reason: null
        message: null
        lastTransitionTime: {{ $now }}
      {{- end }}
      containerStatuses:
      {{- range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: true
        started: true
        state:
          running:
            startedAt: {{ $now }}
      {{- end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-complete
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Running]
    - key: .status.conditions[] | select(.type == "Ready") | .status
      operator: In
      values: ["True"]
    - key: .metadata.ownerReferences[] | select(.apiVersion == "batch/v1") | .kind
      operator: In
      values: [Job]
  weight: 1
  weightFrom:
    expressionFrom: .metadata.annotations["pod-complete.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-complete.stage.kwok.x-k8s.io/delay"]
    jitterDurationMilliseconds: 5000
    jitterDurationFrom:
      expressionFrom: .metadata.annotations["pod-complete.stage.kwok.x-k8s.io/jitter-delay"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      phase: Succeeded
      containerStatuses:
      {{- range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: true
        started: false
        state:
          terminated:
            exitCode: 0
            reason: Completed
            startedAt: {{ $now }}
            finishedAt: {{ $now }}
      {{- end }}
---
# Waits for the owners of any finalizers, and no longer than the grace period.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-delete
spec:
  resourceRef:
    apiGroup: v1
    kind: Pod
  selector:
    matchExpressions:
    - key: .metadata.deletionTimestamp
      operator: Exists
    - key: .metadata.finalizers
      operator: DoesNotExist
  weight: 1
  weightFrom:
    expressionFrom: .metadata.annotations["pod-delete.stage.kwok.x-k8s.io/weight"]
  delay:
    durationMilliseconds: 1000
    durationFrom:
      expressionFrom: .metadata.annotations["pod-delete.stage.kwok.x-k8s.io/delay"]
    jitterDurationFrom:
      expressionFrom: .metadata.deletionTimestamp
  next:
    delete: true
