# Team quotas, reservations and packing of GPUs. See docs/gpus/sharing.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../../chart/batch]
patches:
  - target: {kind: ClusterRole, name: moorage}
    path: rights.yaml
configMapGenerator:
  - name: moorage-config
    namespace: moorage-system
    behavior: replace
    files: [config.yaml]
    options: {immutable: true}
