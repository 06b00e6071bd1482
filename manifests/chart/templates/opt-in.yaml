{{- if .Values.optIn.enabled }}
{{- $name := include "moorage.name" . }}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
    {{- $api = . }}
  {{- end }}
{{- end }}
{{- if not $api }}
  {{- fail "optIn.enabled needs a server that has MutatingAdmissionPolicy. Tell `helm template` so with --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
{{- $served := list }}
{{- range .Values.config.profiles }}
  {{- $served = append $served (.schedulerName | default "moorage") }}
{{- end }}
{{- $scheduler := .Values.optIn.schedulerName | default (first $served) }}
{{- if not (has $scheduler $served) }}
  {{- fail (printf "optIn.schedulerName is %q, but config.profiles has only %s" $scheduler (join ", " $served)) }}
{{- end }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-opt-in
  {{ include "moorage.labels" . }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {moorage.dev/schedule: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    objectSelector:
      matchExpressions:
        - {key: moorage.dev/schedule, operator: NotIn, values: ["false"]}
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == 'default-scheduler'
    - name: names-no-node
      expression: object.spec.?nodeName.orValue('') == ''
    - name: not-of-a-daemon-set
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  variables:
    - name: schedulerName
      expression: {{ toJson $scheduler | toJson }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: variables.schedulerName}]"
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-opt-in
  {{ include "moorage.labels" . }}
spec:
  policyName: {{ $name }}-opt-in
{{- end }}
