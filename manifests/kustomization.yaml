# kubectl apply -k manifests. See docs/operating/installing.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - flow-schemas.yaml
  - deployment.yaml
  - webhook.yaml
  - certificate.yaml
configurations: [name-references.yaml]
# The ConfigMap's name ends in a hash of the file, so a change to it rolls the pods.
configMapGenerator:
  - name: moorage-config
    namespace: moorage-system
    files: [config.yaml]
    options: {immutable: true}
labels:
  - pairs: {app.kubernetes.io/name: moorage}
