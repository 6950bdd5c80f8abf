# One Job pod in five fails after 10 s. The others succeed after 20 to 40 s.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: job-succeeds
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.phase, operator: In, values: [Running]}
    - {key: '.metadata.ownerReferences[] | select(.apiVersion == "batch/v1") | .kind', operator: In, values: [Job]}
  weight: 4
  delay: {durationMilliseconds: 20000, jitterDurationMilliseconds: 40000}
  steps:
  - patch:
      subresource: status
      root: status
      template: |
        phase: Succeeded
        conditions:
        - {type: Ready, status: "False", reason: PodCompleted}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: job-fails
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - cel:
        expression: >-
          !has(self.metadata.deletionTimestamp) && self.status.phase == "Running"
          && self.metadata.ownerReferences.exists(owner, owner.apiVersion == "batch/v1" && owner.kind == "Job")
  weight: 1
  delay: {durationMilliseconds: 10000}
  steps:
  - event: {type: Warning, reason: BadLuck, message: One pod in five fails}
  - patch:
      subresource: status
      root: status
      template: |
        phase: Failed
        message: {{ printf "%s drew the short straw" .metadata.name | Quote }}
        conditions:
        - {type: Ready, status: "False", reason: PodFailed}
