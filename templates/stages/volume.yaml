# Makes a volume for a claim and binds the claim to it.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pvc-provision
spec:
  resourceRef:
    apiGroup: v1
    kind: PersistentVolumeClaim
  selector:
    matchExpressions:
    - key: .spec.storageClassName
      operator: In
      values: [kwok-volume]
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .spec.volumeName
      operator: DoesNotExist
    - key: .status.phase
      operator: NotIn
      values: [Bound]
  steps:
  - apply:
      template: |
        apiVersion: v1
        kind: PersistentVolume
        metadata:
          name: pvc-{{ .metadata.uid }}
          annotations:
            pv.kubernetes.io/provisioned-by: kwok.x-k8s.io/volume
        spec:
          storageClassName: kwok-volume
          persistentVolumeReclaimPolicy: Delete
          accessModes: {{ toJson .spec.accessModes }}
          volumeMode: {{ .spec.volumeMode | default "Filesystem" }}
          capacity:
            storage: {{ Quote .spec.resources.requests.storage }}
          hostPath:
            path: /tmp/kwok-volumes/{{ .metadata.uid }}
          claimRef:
            apiVersion: v1
            kind: PersistentVolumeClaim
            {{- range $field, $value := pick .metadata "namespace" "name" "uid" }}
            {{ $field }}: {{ Quote $value }}
            {{- end }}
  - patch:
      template: |
        metadata:
          annotations:
            {{- range list "bind-completed" "bound-by-controller" }}
            pv.kubernetes.io/{{ . }}: "yes"
            {{- end }}
            {{- range list "volume" "volume.beta" }}
            {{ . }}.kubernetes.io/storage-provisioner: kwok.x-k8s.io/volume
            {{- end }}
        spec:
          volumeName: pvc-{{ .metadata.uid }}
  - patch:
      subresource: status
      root: status
      template: |
        phase: Bound
        accessModes: {{ toJson .spec.accessModes }}
        capacity:
          storage: {{ Quote .spec.resources.requests.storage }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pv-bind
spec:
  resourceRef:
    apiGroup: v1
    kind: PersistentVolume
  selector:
    matchExpressions:
    - key: .spec.storageClassName
      operator: In
      values: [kwok-volume]
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .spec.claimRef.name
      operator: Exists
    - key: .status.phase
      operator: NotIn
      values: [Bound, Released, Failed]
  next:
    statusTemplate: |
      phase: Bound
      lastPhaseTransitionTime: {{ Quote Now }}
---
# Releases the volume of a claim that is being deleted.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pvc-delete
spec:
  resourceRef:
    apiGroup: v1
    kind: PersistentVolumeClaim
  selector:
    matchExpressions:
    - key: .spec.storageClassName
      operator: In
      values: [kwok-volume]
    - key: .metadata.deletionTimestamp
      operator: Exists
    - key: .spec.volumeName
      operator: Exists
  steps:
  - apply:
      type: merge
      subresource: status
      template: |
        apiVersion: v1
        kind: PersistentVolume
        metadata:
          name: {{ Quote .spec.volumeName }}
        status:
          phase: Released
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pv-delete
spec:
  resourceRef:
    apiGroup: v1
    kind: PersistentVolume
  selector:
    matchExpressions:
    - key: .spec.storageClassName
      operator: In
      values: [kwok-volume]
    - key: .metadata.deletionTimestamp
      operator: DoesNotExist
    - key: .status.phase
      operator: In
      values: [Released]
    - key: .spec.persistentVolumeReclaimPolicy
      operator: In
      values: [Delete]
  next:
    delete: true
