# A set of Deployments, one for each tenant:
#
#   kwokctl scale tenant --config tenants.yaml --replicas 20 --param '.pods=3' --wait 1m
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlResource
metadata:
  name: tenant
parameters:
  pods: 2
  image: nginx
template: |
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      example.com/gateway: "{{ AddIP "10.200.0.1" Index }}"
  spec:
    replicas: {{ .pods }}
    selector:
      matchLabels: {tenant: {{ Name }}}
    template:
      metadata:
        labels: {tenant: {{ Name }}}
      spec:
        containers:
        - name: worker
          image: {{ .image }}
