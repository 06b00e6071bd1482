# Also serves the pods that name tidb-scheduler. Stop the real one first: see docs/placing/tidb.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: moorage-config
    namespace: moorage-system
    behavior: replace
    files: [config.yaml]
    options: {immutable: true}
