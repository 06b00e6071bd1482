apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "moorage.configName" . }}
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
immutable: true
data:
  config.yaml: {{ include "moorage.config" . | toJson }}
{{- if .Values.plugins }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "moorage.pluginsName" . }}
  namespace: {{ quote .Release.Namespace }}
immutable: true
data: {{ toJson .Values.plugins }}
{{- end }}
