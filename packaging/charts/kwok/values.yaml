image:
  repository: "" # By default that of the release's kwok.yaml.
  tag: "" # By default the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The label app.kubernetes.io/name; by default `kwok`.
nameOverride: ""
# The name of every object. If empty, it is made from the release's name.
fullnameOverride: kwok-controller

# False installs only the CRDs, rights and configuration, for a simulator that runs elsewhere.
enableDeployment: true
# Replicas share the nodes.
replicas: 1
hostNetwork: false

# These go beside the simulator's own, and replace one of the same name.
env: []
volumes: []
volumeMounts: []

resources: {}
securityContext: {}
podSecurityContext: {}

nodeSelector: {}
# A nodeAffinity replaces the one that keeps the simulator off simulated nodes.
affinity: {}
tolerations:
- {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
- {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
