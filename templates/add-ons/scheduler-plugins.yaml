# The scheduler and controller of scheduler-plugins. Plugins are switched on in `--kube-scheduler-config`.
# As processes they need `schedulerPluginsBinary` and `kubeSchedulerBinary`.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: scheduler-plugins
  optionsName: scheduler-plugins-controller
  program: {name: controller, version: 0.34.7, image: "registry.k8s.io/scheduler-plugins/controller:v{n}"}
  links: [kube-apiserver]
  args:
  - --metricsAddr=$(kwok.listen metrics)
  - --probeAddr=$(kwok.listen health)
  envs: [{name: KUBECONFIG, value: $(kwok.kubeconfig)}]
  ports: [{name: metrics, port: 8080}, {name: health, port: 8081}]
  freePorts: true
  health: {scheme: http, port: health, path: /readyz}
  metric: {scheme: http, host: $(kwok.address metrics), path: /metrics}
  install:
    from:
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/install/all-in-one.yaml
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/capacityscheduling/crd.yaml
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/coscheduling/crd.yaml
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/appgroup/crd.yaml
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/networktopology/crd.yaml
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/sysched/crd.yaml
    - https://github.com/kubernetes-sigs/scheduler-plugins/raw/refs/tags/v{n}/manifests/noderesourcetopology/crd.yaml
  changes:
  - {component: kube-scheduler, image: "registry.k8s.io/scheduler-plugins/kube-scheduler:v{n}"}
