{{- if .Values.batch.enabled }}
{{ .Files.Get "batch/crd.yaml" }}
{{- end }}
