# For the kustomization of your workloads, not Moorage's. See docs/operating/opting-in.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# A patch can select by an annotation but not by a field. So each workload's schedulerName is first copied to an
# annotation, where a missing one reads "null", and the annotation is removed at the end.
patches:
  - target: {group: apps|batch, kind: Deployment|StatefulSet|ReplicaSet|Job}
    patch: |
      - {op: copy, from: /spec/template/spec/schedulerName, path: /metadata/annotations/moorage.dev~1named}
  - target: {group: batch, kind: CronJob}
    patch: |
      - {op: copy, from: /spec/jobTemplate/spec/template/spec/schedulerName, path: /metadata/annotations/moorage.dev~1named}
  - target:
      kind: Deployment|StatefulSet|ReplicaSet|Job
      annotationSelector: moorage.dev/named in (null, default-scheduler,)
    patch: |
      - {op: add, path: /spec/template/spec/schedulerName, value: moorage}
  - target:
      kind: CronJob
      annotationSelector: moorage.dev/named in (null, default-scheduler,)
    patch: |
      - {op: add, path: /spec/jobTemplate/spec/template/spec/schedulerName, value: moorage}
  - target: {annotationSelector: moorage.dev/named}
    patch: |
      - {op: remove, path: /metadata/annotations/moorage.dev~1named}
