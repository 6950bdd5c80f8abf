apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: widgets
  program: {name: widgets, version: 1.0.0, image: "localhost/never-pulled:{n}"}
  links: [kube-apiserver]
  args: [--kubeconfig=$(kwok.kubeconfig), --config=$(kwok.file widgets.yaml)]
  envs: [{name: NAMESPACE, value: widgets-system}]
  ports: [{name: webhook, port: 9443}, {name: health, port: 8081}, {name: metrics, port: 8080}]
  freePorts: true
  health: {scheme: http, port: health, path: /readyz}
  certificates: [{name: webhook, secret: widgets-system/widgets-webhook-server-cert}]
  services: [{namespace: widgets-system, name: widgets-webhook-service, port: webhook}]
  install:
    from: [widgets.yaml]
    configuration:
      file: widgets.yaml
      configMap: widgets-config
      key: config.yaml
      patch:
        leaderElection: {leaderElect: false}
        webhook:
          host: $(kwok.listenHost webhook)
          port: $(kwok.listenPort webhook)
          certDir: $(kwok.certificate webhook)
        health: {healthProbeBindAddress: $(kwok.listen health)}
        metrics: {bindAddress: $(kwok.listen metrics)}
