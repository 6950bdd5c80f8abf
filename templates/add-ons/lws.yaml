# LeaderWorkerSet, which replicates groups of pods. It publishes no program, so as a process it needs `lwsBinary`.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: lws
  program: {name: lws, version: 0.9.0, image: "registry.k8s.io/lws/lws:v{n}", entrypoint: [/manager]}
  links: [kube-apiserver]
  args:
  - --kubeconfig=$(kwok.kubeconfig)
  - --config=$(kwok.file lws.yaml)
  logArgs: {debug: [--zap-log-level=debug], warn: [--zap-log-level=error], error: [--zap-log-level=error]}
  ports:
  - {name: webhook, port: 9443}
  - {name: health, port: 8081}
  - {name: metrics, port: 8443}
  freePorts: true
  health: {scheme: http, port: health, path: /readyz}
  certificates: [{name: webhook, mountPath: /tmp/k8s-webhook-server/serving-certs}]
  services: [{namespace: lws-system, name: lws-webhook-service, port: webhook}]
  install:
    from: ["https://github.com/kubernetes-sigs/lws/releases/download/v{n}/manifests.yaml"]
    configuration:
      file: lws.yaml
      configMap: lws-manager-config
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
