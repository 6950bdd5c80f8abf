# The metrics API, for `kubectl top` and autoscalers. The simulator serves it, so nothing is downloaded.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: metrics-server
  servedBy: kwok-controller
  readiness:
    apis: [metrics.k8s.io/v1beta1]
  manifests:
    afterStart:
    # Whoever may view pods may also see their usage.
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata:
        name: system:aggregated-metrics-reader
        labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
      rules:
      - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [get, list]}
    - apiVersion: v1
      kind: Service
      metadata: {name: metrics-server, namespace: kube-system}
      spec:
        type: ExternalName
        externalName: $(kwok.host http)
        ports: [{name: https, port: $(kwok.port http)}]
    - apiVersion: apiregistration.k8s.io/v1
      kind: APIService
      metadata:
        name: v1.metrics.k8s.io
        annotations: {kwok.x-k8s.io/oldest-kube-version: "1.37"}
      spec:
        group: metrics.k8s.io
        version: v1
        groupPriorityMinimum: 100
        versionPriority: 200
        insecureSkipTLSVerify: true
        service: &simulator {name: metrics-server, namespace: kube-system, port: $(kwok.port http)}
    - apiVersion: apiregistration.k8s.io/v1
      kind: APIService
      metadata: {name: v1beta1.metrics.k8s.io}
      spec:
        group: metrics.k8s.io
        version: v1beta1
        groupPriorityMinimum: 100
        versionPriority: 100
        insecureSkipTLSVerify: true
        service: *simulator
componentsPatches:
- name: kwok-controller
  extraArgs:
  - {key: enable-metrics-api, value: "true"}
  - {key: requestheader-client-ca-file, value: $(kwok.pki front-proxy-ca.crt)}
