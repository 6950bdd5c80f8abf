# JobSet, which runs a group of Jobs as one. It publishes no program, so as a process it needs `jobsetBinary`.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: jobset
  program: {name: jobset, version: 0.12.0, image: "registry.k8s.io/jobset/jobset:v{n}", entrypoint: [/manager]}
  links: [kube-apiserver]
  args:
  - --kubeconfig=$(kwok.kubeconfig)
  - --config=$(kwok.file jobset.yaml)
  logArgs: {debug: [--zap-log-level=debug], warn: [--zap-log-level=error], error: [--zap-log-level=error]}
  ports:
  - {name: webhook, port: 9443}
  - {name: health, port: 8081}
  - {name: metrics, port: 8443}
  freePorts: true
  health: {scheme: http, port: health, path: /readyz}
  certificates: [{name: webhook, mountPath: /tmp/k8s-webhook-server/serving-certs}]
  services: [{namespace: jobset-system, name: jobset-webhook-service, port: webhook}]
  install:
    from: ["https://github.com/kubernetes-sigs/jobset/releases/download/v{n}/manifests.yaml"]
    configuration:
      file: jobset.yaml
      configMap: jobset-manager-config
      key: controller_manager_config.yaml
      patch:
        leaderElection: {leaderElect: false}
        internalCertManagement: {enable: false}
        webhook:
          host: $(kwok.listenHost webhook)
          port: $(kwok.listenPort webhook)
          certDir: $(kwok.certificate webhook)
        health: {healthProbeBindAddress: $(kwok.listen health)}
        metrics: {bindAddress: $(kwok.listen metrics)}
