# What `kwokctl scale pod` creates. Edit the parameters with --param, or replace the whole
# resource with one of the same name in --config.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlResource
metadata:
  name: pod
parameters:
  containers:
  - {name: container-0, image: busybox}
  initContainers: []
  hostNetwork: false
  nodeName: ""
  nodeSelector: {}
  tolerations: []
  labels: {}
  annotations: {}
template: |
  {{- define "containers" }}
    {{- range . }}
    -
      {{- range $key, $value := . }}
      {{ toJson $key }}: {{ toJson $value }}
      {{- end }}
      {{- with .resources }}
      # Of two equal keys the later one counts, so limits default to the requests.
      resources:
        requests: {{ toJson .requests }}
        limits:
          {{- range $amounts := list .requests .limits }}
          {{- range $key, $value := $amounts }}
          {{ toJson $key }}: {{ toJson $value }}
          {{- end }}
          {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
  apiVersion: v1
  kind: Pod
  metadata:
    namespace: default
    {{- with .labels }}
    labels:
      {{- range $key, $value := . }}
      {{ toJson $key }}: {{ toJson (toString $value) }}
      {{- end }}
    {{- end }}
    {{- with .annotations }}
    annotations:
      {{- range $key, $value := . }}
      {{ toJson $key }}: {{ toJson (toString $value) }}
      {{- end }}
    {{- end }}
  spec:
    containers: {{- template "containers" .containers }}
    {{- with .initContainers }}
    initContainers: {{- template "containers" . }}
    {{- end }}
    {{- with .hostNetwork }}
    hostNetwork: {{ . }}
    {{- end }}
    {{- with .nodeName }}
    nodeName: {{ toJson . }}
    {{- end }}
    {{- with .nodeSelector }}
    nodeSelector: {{ toJson . }}
    {{- end }}
    {{- with .tolerations }}
    tolerations: {{ toJson . }}
    {{- end }}
