# The set `cloud` is part of the simulator, and has no stages. These are the objects that it needs.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: kwok-cloud
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: csi.kwok.sim
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kwok-cloud
rules:
- {apiGroups: [""], resources: [nodes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status, services/status], verbs: [patch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattachments], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kwok-cloud
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kwok-cloud
subjects:
- kind: ServiceAccount
  namespace: kube-system
  name: kwok-controller
