# The descheduler, with its project's example policy. As a process it needs `deschedulerBinary`.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: descheduler
  program:
    name: descheduler
    version: 0.36.0
    image: registry.k8s.io/descheduler/descheduler:v{n}
    entrypoint: [/bin/descheduler]
  links: [kube-apiserver]
  args:
  - --kubeconfig=$(kwok.kubeconfig)
  - --policy-config-file=$(kwok.file descheduler.yaml)
  - --descheduling-interval=5m
  - --bind-address=$(kwok.listenHost https)
  - --secure-port=$(kwok.listenPort https)
  - --tls-cert-file=$(kwok.certificate serving)/tls.crt
  - --tls-private-key-file=$(kwok.certificate serving)/tls.key
  logArgs: {debug: [--v=4]}
  ports: [{name: https, port: 10258}]
  freePorts: true
  health: {scheme: https, port: https, path: /healthz}
  certificates: [{name: serving}]
  install:
    # The policy is all that it needs of its kustomization, which would take Git to build.
    from: ["https://github.com/kubernetes-sigs/descheduler/raw/refs/tags/v{n}/kubernetes/base/configmap.yaml"]
    configuration: {file: descheduler.yaml, configMap: descheduler-policy-configmap, key: policy.yaml}
