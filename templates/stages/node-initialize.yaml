# Makes a node Ready, and fills in whatever its status lacks.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-initialize
spec:
  resourceRef:
    apiGroup: v1
    kind: Node
  selector:
    matchExpressions:
    - key: .status.conditions[] | select(.type == "Ready") | .status
      operator: NotIn
      values: ["True"]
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
      {{- range .status.addresses }}
      {{- if eq .type "InternalIP" }}{{ $ip = "" }}{{ else if eq .type "Hostname" }}{{ $hostname = "" }}{{ end }}
      {{- end }}
      {{- if or $ip $hostname }}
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
      {{- range list "allocatable" "capacity" }}
      {{- if not (get $.status .) }}
      {{ . }}:
        cpu: 1k
        memory: 1Ti
        pods: 1M
      {{- end }}
      {{- end }}
      {{- $info := .status.nodeInfo }}
      nodeInfo:
        architecture: {{ $info.architecture | default "amd64" | Quote }}
        operatingSystem: {{ $info.operatingSystem | default "linux" | Quote }}
        {{- range list "kubeletVersion" "kubeProxyVersion" "kernelVersion" "containerRuntimeVersion" }}
        {{ . }}: {{ get $info . | default (print "kwok-" Version) | Quote }}
        {{- end }}
      phase: Running
