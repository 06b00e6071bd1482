# Needs Kubernetes 1.36 or later. See docs/operating/opting-in.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [policy.yaml]
configurations: [name-references.yaml]
