# Kueue, the job queue. It publishes no program, so as a process it needs `kueueBinary`.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: kueue
  program: {name: kueue, version: 0.18.1, image: "registry.k8s.io/kueue/kueue:v{n}", entrypoint: [/manager]}
  links: [kube-apiserver]
  args:
  - --kubeconfig=$(kwok.kubeconfig)
  - --config=$(kwok.file kueue.yaml)
  logArgs: {debug: [--zap-log-level=debug], warn: [--zap-log-level=error], error: [--zap-log-level=error]}
  envs:
  - {name: NAMESPACE, value: kueue-system}
  - {name: KUBECONFIG, value: $(kwok.kubeconfig)}
  ports:
  - {name: webhook, port: 9443}
  - {name: health, port: 8081}
  - {name: metrics, port: 8443}
  - {name: visibility, port: 8082}
  freePorts: true
  health: {scheme: http, port: health, path: /readyz}
  services: [{namespace: kueue-system, name: kueue-webhook-service, port: webhook}]
  install:
    from: ["https://github.com/kubernetes-sigs/kueue/releases/download/v{n}/manifests.yaml"]
    configuration:
      file: kueue.yaml
      configMap: kueue-manager-config
      key: controller_manager_config.yaml
      patch:
        # After a restore or a kill, it would wait for its own old lease to run out.
        leaderElection: {leaderElect: false, resourceNamespace: kueue-system}
        webhook:
          host: $(kwok.listenHost webhook)
          port: $(kwok.listenPort webhook)
          certDir: $(kwok.certificate webhook)
        health: {healthProbeBindAddress: $(kwok.listen health)}
        metrics: {bindAddress: $(kwok.listen metrics)}
  # With certificates from outside, Kueue reads /etc/kueue, and its visibility API always needs /visibility.
  # No setting moves either. So a process makes its own certificate, and does without that API.
  asProcess:
    certificates: [{name: webhook, secret: kueue-system/kueue-webhook-server-cert}]
    patch:
      internalCertManagement: {enable: true}
      featureGates: {VisibilityOnDemand: false}
  inContainer:
    certificates:
    - {name: webhook, mountPath: /tmp/k8s-webhook-server/serving-certs}
    - {name: metrics, mountPath: /etc/kueue/metrics/certs}
    - {name: visibility, mountPath: /visibility}
    services: [{namespace: kueue-system, name: kueue-visibility-server, port: visibility}]
    patch:
      internalCertManagement: {enable: false}
