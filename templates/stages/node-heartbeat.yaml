# Keeps a node Ready by its status alone.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-heartbeat
spec:
  resourceRef:
    apiGroup: v1
    kind: Node
  selector:
    matchExpressions:
    - key: .status.phase
      operator: In
      values: [Running]
    - key: .status.conditions[] | select(.type == "Ready") | .status
      operator: In
      values: ["True"]
  delay:
    durationMilliseconds: 20000
    jitterDurationMilliseconds: 25000
  immediateNextStage: true
  next:
    statusTemplate: |
      {{- $now := Now }}
      {{- $created := .metadata.creationTimestamp | default $now }}
      conditions:
      {{- range $new := NodeConditions }}
      {{- $since := $created }}
      {{- range $.status.conditions }}{{ if eq .type $new.type }}
      {{- $since = ternary (.lastTransitionTime | default $created) $now (eq .status $new.status) }}
      {{- end }}{{ end }}
      - type: {{ .type }}
        status: {{ Quote .status }}
        reason: {{ .reason }}
        message: {{ .message }}
        lastHeartbeatTime: {{ Quote $now }}
        lastTransitionTime: {{ Quote $since }}
      {{- end }}
