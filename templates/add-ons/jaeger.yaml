# Jaeger, with every request of the apiserver, etcd and the simulator traced.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: jaeger
  role: service
  program:
    name: jaeger-all-in-one
    version: 1.76.0
    release:
      url: https://github.com/jaegertracing/jaeger/releases/download/v{n}/jaeger-{n}-{os}-{arch}.tar.gz
      checksums: jaeger-{n}.sha256sum.txt
    image: docker.io/jaegertracing/all-in-one:{n}
    entrypoint: []
  args:
  - --collector.otlp.enabled=true
  - --query.http-server.host-port=$(kwok.listen http)
  - --collector.otlp.grpc.host-port=$(kwok.listen otlp-grpc)
  logArgs: {debug: [--log-level=debug], warn: [--log-level=warn], error: [--log-level=error]}
  ports: [{name: http, port: 16686}, {name: otlp-grpc, port: 4317}]
  freePorts: true
  health: {scheme: http, port: http, path: /api/services}
  # Its other servers have fixed ports on every interface, which a second cluster would find taken.
  asProcess:
    args:
    - --admin.http.host-port=127.0.0.1:0
    - --collector.grpc-server.host-port=127.0.0.1:0
    - --collector.http-server.host-port=127.0.0.1:0
    - --collector.otlp.http.host-port=127.0.0.1:0
    - --query.grpc-server.host-port=127.0.0.1:0
  changes:
  - component: kube-apiserver
    before: "1.34"
    extraArgs: &apiserver [{key: tracing-config-file, value: $(kwok.file apiserver-tracing-config.yaml)}]
    files:
      apiserver-tracing-config.yaml:
        apiVersion: apiserver.config.k8s.io/v1beta1
        kind: TracingConfiguration
        endpoint: &collector $(kwok.address jaeger/otlp-grpc)
        samplingRatePerMillion: 1000000
  - component: kube-apiserver
    since: "1.34"
    extraArgs: *apiserver
    files:
      apiserver-tracing-config.yaml:
        apiVersion: apiserver.config.k8s.io/v1
        kind: TracingConfiguration
        endpoint: *collector
        samplingRatePerMillion: 1000000
  # Earlier versions cannot be told to sample.
  - component: etcd
    since: 3.5.11
    before: "3.6"
    extraArgs:
    - {key: experimental-enable-distributed-tracing, value: "true"}
    - {key: experimental-distributed-tracing-address, value: *collector}
    - {key: experimental-distributed-tracing-sampling-rate, value: "1000000"}
  - component: etcd
    since: "3.6"
    extraArgs:
    - {key: enable-distributed-tracing, value: "true"}
    - {key: distributed-tracing-address, value: *collector}
    - {key: distributed-tracing-sampling-rate, value: "1000000"}
  - component: kwok-controller
    extraArgs:
    - {key: tracing-endpoint, value: *collector}
    - {key: tracing-sampling-rate-per-million, value: "1000000"}
