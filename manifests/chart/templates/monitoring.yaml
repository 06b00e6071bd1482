{{- if .Values.monitoring.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: moorage}
  ports:
    - {name: http, port: 10251, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  endpoints:
    - {port: http, interval: 30s}
---
{{- $alerts := .Files.Get "monitoring/alerts.yaml" | replace "moorage-system" .Release.Namespace | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  groups:
    {{- range $alerts.spec.groups }}
    - name: {{ .name }}
      rules:
        {{- range .rules }}
        {{- /* With no webhook, this one would never stop firing. */}}
        {{- if or $.Values.webhook.enabled (ne .alert "MoorageBindingsNotVetted") }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
    {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  moorage.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
