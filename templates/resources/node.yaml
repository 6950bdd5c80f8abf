# What `kwokctl scale node` creates. Edit the parameters with --param, or replace the whole
# resource with one of the same name in --config.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlResource
metadata:
  name: node
parameters:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
  # Whatever is not given here is the same as in allocatable.
  capacity: {}
  nodeInfo: {architecture: amd64, operatingSystem: linux}
  # Those of the first node. Each further node takes the next block and the next address.
  podCIDRs: [10.0.0.0/24, "fd00::/64"]
  nodeIPs: [192.0.2.1, "2001:db8::1"]
  labels: {}
  annotations: {}
  taints: []
template: |
  {{ $arch := toJson .nodeInfo.architecture }}
  {{ $os := toJson .nodeInfo.operatingSystem }}
  apiVersion: v1
  kind: Node
  metadata:
    labels:
      type: kwok
      kubernetes.io/hostname: {{ toJson Name }}
      kubernetes.io/role: agent
      node-role.kubernetes.io/agent: ""
      kubernetes.io/arch: {{ $arch }}
      kubernetes.io/os: {{ $os }}
      beta.kubernetes.io/arch: {{ $arch }}
      beta.kubernetes.io/os: {{ $os }}
      {{- range $key, $value := .labels }}
      {{ toJson $key }}: {{ toJson (toString $value) }}
      {{- end }}
    annotations:
      kwok.x-k8s.io/node: fake
      metrics.k8s.io/resource-metrics-path: /metrics/nodes/{{ Name }}/metrics/resource
      node.alpha.kubernetes.io/ttl: "0"
      {{- range $key, $value := .annotations }}
      {{ toJson $key }}: {{ toJson (toString $value) }}
      {{- end }}
  spec:
    {{- with .taints }}
    taints: {{ toJson . }}
    {{- end }}
    {{- with .podCIDRs }}
    podCIDR: "{{ AddCIDR (first .) Index }}"
    podCIDRs: [{{ range . }}"{{ AddCIDR . Index }}", {{ end }}]
    {{- end }}
  status:
    nodeInfo: {{ toJson .nodeInfo }}
    addresses:
    {{- range .nodeIPs }}
    - {type: InternalIP, address: "{{ AddIP . Index }}"}
    {{- end }}
    allocatable:
      {{- range $key, $value := .allocatable }}
      {{ toJson $key }}: {{ toJson (toString $value) }}
      {{- end }}
    # Of two equal keys the later one counts.
    capacity:
      {{- range $amounts := list .allocatable .capacity }}
      {{- range $key, $value := $amounts }}
      {{ toJson $key }}: {{ toJson (toString $value) }}
      {{- end }}
      {{- end }}
