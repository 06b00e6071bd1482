apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: moorage-opt-in
  labels: {app.kubernetes.io/name: moorage}
spec:
  # A refused pod is created again by its controller. One that slipped past would be placed without its rules.
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {moorage.dev/schedule: "true"}
      matchExpressions:  # Moorage cannot place its own first pod.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [moorage-system]}
    objectSelector:
      matchExpressions:
        - {key: moorage.dev/schedule, operator: NotIn, values: ["false"]}
  matchConditions:
    - name: names-no-other-scheduler  # The server has filled in the default by now.
      expression: object.spec.schedulerName == 'default-scheduler'
    - name: names-no-node
      expression: object.spec.?nodeName.orValue('') == ''
    - name: not-of-a-daemon-set
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  variables:
    - {name: schedulerName, expression: '"moorage"'}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: variables.schedulerName}]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: moorage-opt-in
  labels: {app.kubernetes.io/name: moorage}
spec:
  policyName: moorage-opt-in
