# The simulator inside a cluster. Names and labels are upstream KWOK's, so this applies over its install.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kwok-controller, labels: {app: kwok-controller}}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, update, delete]}
- {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
# Optional: with these, no pod is given an address of the Service range.
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
# Optional: for nodes that fail as reclaim, and as device-loss.
- {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
- {apiGroups: [kwok.x-k8s.io], resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [kwok.x-k8s.io], resources: [stages/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kwok-controller, labels: {app: kwok-controller}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kwok-controller}
subjects:
- {kind: ServiceAccount, name: kwok-controller, namespace: kube-system}
---
# For the CA of the apiserver's client certificate, which on k3s is not the ServiceAccount's.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, name: kwok-controller, namespace: kube-system}
---
# One account stands for every node, so it must not queue as a single workload would.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: kwok-controller, labels: {app: kwok-controller}}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: exempt}
  rules:
  - subjects:
    - {kind: ServiceAccount, serviceAccount: {name: kwok-controller, namespace: kube-system}}
    resourceRules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kwok, namespace: kube-system, labels: {app: kwok-controller}}
data:
  kwok.yaml: |
    apiVersion: config.kwok.x-k8s.io/v1alpha1
    kind: KwokConfiguration
    options:
      manageNodesWithAnnotationSelector: kwok.x-k8s.io/node=fake
      nodeLeaseDurationSeconds: 40
      nodePort: 10247
      enableCRDs: [Stage, Metric, Logs, ClusterLogs, Exec, ClusterExec, Attach, ClusterAttach,
        PortForward, ClusterPortForward, ResourceUsage, ClusterResourceUsage]
---
apiVersion: v1
kind: Service
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
spec:
  selector: {app: kwok-controller}
  ports:
  - {name: http, port: 10247}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
spec:
  selector:
    matchLabels: {app: kwok-controller}
  template:
    metadata:
      labels: {app: kwok-controller}
    spec:
      serviceAccountName: kwok-controller
      # On a simulated node it would be reported Running, by nobody, and never run.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: type, operator: NotIn, values: [kwok]}
              - {key: kwok.x-k8s.io/node, operator: DoesNotExist}
      # Replicas share the nodes, which gains most on different machines.
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector: {matchLabels: {app: kwok-controller}}
      containers:
      - name: kwok-controller
        imagePullPolicy: IfNotPresent
        args: [--config=/etc/kwok/kwok.yaml, --node-ip=$(POD_IP)]
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        readinessProbe:
          httpGet: {path: /readyz, port: 10247}
          periodSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: 10247}
          periodSeconds: 30
          timeoutSeconds: 10
        volumeMounts:
        - {name: config, mountPath: /etc/kwok, readOnly: true}
      volumes:
      - {name: config, configMap: {name: kwok}}
