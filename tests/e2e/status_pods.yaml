# At its peak, with the sidecar and the init container, it takes 3.5 cores.
apiVersion: v1
kind: Pod
metadata: {name: layered}
spec:
  nodeName: node-000000
  initContainers:
  - {name: sidecar, image: a, restartPolicy: Always, resources: {requests: {cpu: 500m, memory: 1Gi}}}
  - {name: init, image: a, resources: {requests: {cpu: 3}}}
  containers:
  - {name: app, image: a, resources: {requests: {cpu: 1, memory: 512Mi}}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: heavy}
handler: heavy
overhead: {podFixed: {cpu: 250m}}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  runtimeClassName: heavy
  containers: [{name: app, image: a, resources: {limits: {nvidia.com/gpu: 3}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: done}
spec:
  restartPolicy: Never
  containers: [{name: app, image: a, resources: {requests: {cpu: 7}}}]
---
{apiVersion: v1, kind: Pod, metadata: {name: huge-1}, spec: {containers: [{name: app, image: a, resources: {requests: {cpu: 99}}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: huge-2}, spec: {containers: [{name: app, image: a, resources: {requests: {cpu: 98}}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: gated}, spec: {schedulingGates: [{name: a}], containers: [{name: app, image: a}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: foreign}, spec: {schedulerName: mine, containers: [{name: app, image: a}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: misspelt, annotations: {kwok.sim/image-pull: fail}}
spec: {nodeName: node-000000, containers: [{name: app, image: a}]}
