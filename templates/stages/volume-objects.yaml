apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: kwok-volume
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: kwok.x-k8s.io/volume
reclaimPolicy: Delete
volumeBindingMode: Immediate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kwok-volume
rules:
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumeclaims/status, persistentvolumes, persistentvolumes/status]
  verbs: [get, list, watch, patch, update]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [create, delete]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kwok-volume
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kwok-volume
subjects:
- kind: ServiceAccount
  namespace: kube-system
  name: kwok-controller
