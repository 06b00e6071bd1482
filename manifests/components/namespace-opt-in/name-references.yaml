# The fields that kustomize must also rewrite when an overlay sets a namespace, a namePrefix or a nameSuffix.
nameReference:
  - kind: Namespace
    fieldSpecs:
      - {kind: MutatingAdmissionPolicy, path: spec/matchConstraints/namespaceSelector/matchExpressions/values}
  - kind: MutatingAdmissionPolicy
    fieldSpecs:
      - {kind: MutatingAdmissionPolicyBinding, path: spec/policyName}
