{{- if .Values.webhook.enabled }}
{{- $name := include "moorage.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: moorage-webhook
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
spec:
  selector: {app.kubernetes.io/name: moorage}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}-webhook
  {{ include "moorage.labels" . }}
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  - name: bindings.moorage.dev
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
    clientConfig:
      service: {name: moorage-webhook, namespace: "{{ .Release.Namespace }}"}
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    matchConditions:
      - name: sent-by-another-scheduler
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:moorage'
{{- end }}
