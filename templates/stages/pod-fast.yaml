# Starts all of a pod in one write.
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
    - key: .status.conditions[] | select(.type == "Ready") | .status
      operator: NotIn
      values: ["True"]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      phase: Running
      startTime: {{ $now }}
      conditions:
      {{- range list "Initialized" "ContainersReady" "Ready" }}
      - type: {{ . }}
        status: "True"
        reason: null
        message: null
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
        {{- if eq .restartPolicy "Always" }}
        ready: true
        started: true
        state:
          running:
            startedAt: {{ $now }}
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
        ready: true
        started: true
        state:
          running:
            startedAt: {{ $now }}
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
# A Job's pod succeeds as soon as it runs.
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
    - key: .metadata.ownerReferences[] | select(.apiVersion == "batch/v1") | .kind
      operator: In
      values: [Job]
  next:
    statusTemplate: |
      {{- $now := Now | Quote }}
      phase: Succeeded
      containerStatuses:
      {{- range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        restartCount: 0
        ready: false
        started: false
        state:
          terminated:
            exitCode: 0
            reason: Completed
            startedAt: {{ $now }}
            finishedAt: {{ $now }}
      {{- end }}
---
# Ends the grace period at once. Finalizers are left to their owners.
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
  next:
    delete: true
