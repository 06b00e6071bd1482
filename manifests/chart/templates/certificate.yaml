{{- if and .Values.webhook.enabled .Values.webhook.certificateJob }}
{{- $name := include "moorage.name" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-webhook
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
---
{{- /*
A Job cannot be changed, so each revision has its own. The values count too, since `helm template` is always revision 1.
It stays until the next, because `--wait` fails on a Job that has gone. As a hook it would hold up the release until it ran.
*/}}
apiVersion: batch/v1
kind: Job
metadata:
  name: moorage-certificate-{{ list .Release.Revision .Chart.Version .Chart.AppVersion .Values | toJson | sha256sum | trunc 10 }}
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
spec:
  activeDeadlineSeconds: 3600
  backoffLimit: 20
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorage-certificate}
    spec:
      serviceAccountName: moorage-certificate
      restartPolicy: OnFailure
      {{- include "moorage.pod" . | nindent 6 }}
      {{- with (.Values.affinity).nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: certificate
          {{- include "moorage.container" . | nindent 10 }}
          args: [certificate, {{ $name }}-webhook]
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 256Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-certificate
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-certificate
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-webhook], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-certificate
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-certificate}
subjects:
  - {kind: ServiceAccount, name: moorage-certificate, namespace: "{{ .Release.Namespace }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-certificate
  {{ include "moorage.labels" . }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $name }}-webhook]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-certificate
  {{ include "moorage.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $name }}-certificate"}
subjects:
  - {kind: ServiceAccount, name: moorage-certificate, namespace: "{{ .Release.Namespace }}"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-certificate
  {{ include "moorage.labels" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations]
        resourceNames: [{{ $name }}-webhook]
  matchConditions:
    - name: no-administrator
      expression: "!authorizer.requestResource.check('delete').allowed()"
  validations:
    - message: An account that may not delete Moorage's webhook may change nothing in it but the caBundle.
      reason: Forbidden
      expression: |
        [[dyn(object.metadata), dyn(oldObject.metadata)]].all(both, both.all(one, one.all(field,
          field in ['generation', 'managedFields', 'resourceVersion']
          || both.all(other, field in other && other[field] == one[field]))))
        && has(object.webhooks) && size(object.webhooks) == 1 && size(oldObject.webhooks) == 1
        && [[dyn(object.webhooks[0]), dyn(oldObject.webhooks[0])]].all(both, both.all(one, one.all(field,
          field == 'clientConfig'
          || both.all(other, field in other && other[field] == one[field]))))
        && [[dyn(object.webhooks[0].clientConfig), dyn(oldObject.webhooks[0].clientConfig)]].all(both, both.all(one, one.all(field,
          field == 'caBundle'
          || both.all(other, field in other && other[field] == one[field]))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-certificate
  {{ include "moorage.labels" . }}
spec:
  policyName: {{ $name }}-certificate
  validationActions: [Deny]
{{- end }}
