# namespace-opt-in, for a server that has the API's beta switched on. See docs/operating/opting-in.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../namespace-opt-in]
patches:
  - target: {kind: MutatingAdmissionPolicy|MutatingAdmissionPolicyBinding, name: moorage-opt-in}
    patch: |
      - {op: replace, path: /apiVersion, value: admissionregistration.k8s.io/v1beta1}
