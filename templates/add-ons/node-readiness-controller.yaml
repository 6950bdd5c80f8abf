# Taints nodes until their conditions meet its rules. As a process it needs `nodeReadinessControllerBinary`.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: node-readiness-controller
  program:
    name: node-readiness-controller
    version: 0.3.0
    image: registry.k8s.io/node-readiness-controller/node-readiness-controller:v{n}
    entrypoint: [/manager]
  links: [kube-apiserver]
  args:
  - --kubeconfig=$(kwok.kubeconfig)
  - --leader-elect=false
  - --health-probe-bind-address=$(kwok.listen health)
  logArgs: {debug: [--zap-log-level=debug], warn: [--zap-log-level=error], error: [--zap-log-level=error]}
  ports: [{name: health, port: 8081}]
  freePorts: true
  health: {scheme: http, port: health, path: /readyz}
  install:
    from:
    - https://github.com/kubernetes-sigs/node-readiness-controller/releases/download/v{n}/crds.yaml
    - https://github.com/kubernetes-sigs/node-readiness-controller/releases/download/v{n}/install.yaml
