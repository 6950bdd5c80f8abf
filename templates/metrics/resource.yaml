# What a kubelet serves at /metrics/resource, for each simulated node.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Metric
metadata:
  name: metrics-resource
spec:
  path: /metrics/nodes/{nodeName}/metrics/resource
  metrics:
  - name: node_cpu_usage_seconds_total
    help: Core-seconds that the node has used since it was first scraped.
    kind: counter
    dimension: node
    value: node.CumulativeUsage("cpu")
  - name: node_memory_working_set_bytes
    help: Bytes of memory that the node uses.
    kind: gauge
    dimension: node
    value: node.Usage("memory")
  - name: pod_cpu_usage_seconds_total
    help: Core-seconds that the pod has used since it was first scraped.
    kind: counter
    dimension: pod
    labels: &pod
    - {name: namespace, value: pod.metadata.namespace}
    - {name: pod, value: pod.metadata.name}
    value: pod.CumulativeUsage("cpu")
  - name: pod_memory_working_set_bytes
    help: Bytes of memory that the pod uses.
    kind: gauge
    dimension: pod
    labels: *pod
    value: pod.Usage("memory")
  - name: container_cpu_usage_seconds_total
    help: Core-seconds that the container has used since it was first scraped.
    kind: counter
    dimension: container
    labels: &container
    - {name: namespace, value: pod.metadata.namespace}
    - {name: pod, value: pod.metadata.name}
    - {name: container, value: container.name}
    value: pod.CumulativeUsage("cpu", container.name)
  - name: container_memory_working_set_bytes
    help: Bytes of memory that the container uses.
    kind: gauge
    dimension: container
    labels: *container
    value: pod.Usage("memory", container.name)
  - name: container_start_time_seconds
    help: When the container's pod started, in seconds since 1970.
    kind: gauge
    dimension: container
    labels: *container
    value: 'UnixSecond(has(pod.status.startTime) ? pod.status.startTime : pod.metadata.creationTimestamp)'
  - name: scrape_error
    help: Always 0, as on a kubelet that can read its containers.
    kind: gauge
    value: "0"
