# The fields that kustomize must also rewrite when an overlay sets a namespace, a namePrefix or a nameSuffix.
nameReference:
  - kind: Namespace
    fieldSpecs:
      - {kind: ValidatingWebhookConfiguration, path: webhooks/namespaceSelector/matchExpressions/values}
      - {kind: FlowSchema, path: spec/rules/resourceRules/namespaces}
  - kind: ServiceAccount
    fieldSpecs:
      - {kind: FlowSchema, path: spec/rules/subjects/serviceAccount}
  - kind: ValidatingWebhookConfiguration
    fieldSpecs:
      - {kind: ClusterRole, path: rules/resourceNames}
      - {kind: ValidatingAdmissionPolicy, path: spec/matchConstraints/resourceRules/resourceNames}
      - {kind: Job, path: spec/template/spec/containers/args}
  - kind: ValidatingAdmissionPolicy
    fieldSpecs:
      - {kind: ValidatingAdmissionPolicyBinding, path: spec/policyName}
