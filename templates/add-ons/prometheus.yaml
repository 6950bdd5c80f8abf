# A real Prometheus that scrapes every component with a `metric` or `metricsDiscovery` endpoint.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: prometheus
  role: service
  program:
    name: prometheus
    version: 3.12.0
    oldestVersion: "2.30"
    release:
      url: https://github.com/prometheus/prometheus/releases/download/v{n}/prometheus-{n}.{os}-{arch}.tar.gz
      checksums: sha256sums.txt
    image: docker.io/prom/prometheus:v{n}
    condaPackage: prometheus
  args:
  - --config.file=$(kwok.file prometheus.yaml)
  - --web.listen-address=$(kwok.listen http)
  - --storage.tsdb.path=$(kwok.dataDir)
  ports: [{name: http, port: 9090}]
  freePorts: true
  health: {scheme: http, port: http, path: /-/ready}
  metric: {scheme: http, host: $(kwok.address http), path: /metrics}
  files:
    prometheus.yaml:
      global: {scrape_interval: 10s}
      scrape_configs: $(kwok.scrapeConfigs)
componentsPatches:
- name: kwok-controller
  extraArgs: [{key: default-metrics, value: "true"}]
