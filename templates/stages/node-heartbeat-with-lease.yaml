# Refreshes the status of a node whose lease keeps it Ready.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-heartbeat-with-lease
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
    durationMilliseconds: 600000
    jitterDurationMilliseconds: 610000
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
      {{- $ip := NodeIP }}
      {{- $hostname := NodeName }}
      {{- if and (not .status.addresses) (or $ip $hostname) }}
      addresses:
      {{- with $ip }}
      - type: InternalIP
        address: {{ Quote . }}
      {{- end }}
      {{- with $hostname }}
      - type: Hostname
        address: {{ Quote . }}
      {{- end }}
      {{- end }}
      {{- with NodePort }}
      daemonEndpoints:
        kubeletEndpoint:
          Port: {{ . }}
      {{- end }}
