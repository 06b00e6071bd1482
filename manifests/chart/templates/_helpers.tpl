{{/* These templates follow the files of the same names in manifests/, whose comments give the reasons. */}}

{{/* What the names of cluster-wide objects begin with. Those in the namespace are fixed, as it holds one release. */}}
{{- define "moorage.name" -}}
{{ hasPrefix "moorage" .Release.Name | ternary .Release.Name (print "moorage-" .Release.Name) }}
{{- end }}

{{- define "moorage.labels" -}}
labels: {app.kubernetes.io/name: moorage}
{{- end }}

{{- define "moorage.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the pods of the Deployment and of the Job have in common. */}}
{{- define "moorage.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "moorage.container" -}}
{{ include "moorage.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "moorage.config" -}}
{{- $lease := dict "resourceName" "moorage" "resourceNamespace" .Release.Namespace }}
{{- $election := .Values.config.leaderElection | default dict }}
{{- range $field, $value := $lease }}
  {{- if ne (get $election $field | default $value) $value }}
    {{- fail (printf "config.leaderElection.%s must be %q or left out: the Role allows no other" $field $value) }}
  {{- end }}
{{- end }}
{{- if eq (get $election "leaderElect" | toString) "false" }}
  {{- fail "config.leaderElection.leaderElect must stay on: a rollout runs two replicas at once" }}
{{- end }}
{{- $fixed := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" "leaderElection" $lease }}
{{- $config := mergeOverwrite (deepCopy .Values.config) $fixed }}
{{- if .Values.batch.enabled }}
  {{- include "moorage.enableBatch" $config }}
{{- end }}
{{- toYaml $config }}
{{ end }}

{{/* Adds the plugins to the profile `moorage` of this configuration, beside those that it enables. */}}
{{- define "moorage.enableBatch" -}}
{{- $found := false }}
{{- range $profile := .profiles }}
  {{- if eq ($profile.schedulerName | default "moorage") "moorage" }}
    {{- $found = true }}
    {{- $plugins := $profile.plugins | default dict }}
    {{- $point := $plugins.multiPoint | default dict }}
    {{- $enabled := $point.enabled | default list }}
    {{- $missing := list "TeamQuotas" "Reservations" "DevicePacking" }}
    {{- range $enabled }}
      {{- $missing = without $missing .name }}
    {{- end }}
    {{- range $missing }}
      {{- $enabled = append $enabled (dict "name" .) }}
    {{- end }}
    {{- $_ := set $profile "plugins" (set $plugins "multiPoint" (set $point "enabled" $enabled)) }}
  {{- end }}
{{- end }}
{{- if not $found }}
  {{- fail "batch.enabled needs a profile named moorage in config.profiles" }}
{{- end }}
{{- end }}

{{/* A hash in the name rolls the pods, and keeps a bad file from the old ones, which go on until the new are ready. */}}
{{- define "moorage.configName" -}}
moorage-config-{{ include "moorage.config" . | sha256sum | trunc 10 }}
{{- end }}

{{- define "moorage.pluginsName" -}}
moorage-plugins-{{ toJson .Values.plugins | sha256sum | trunc 10 }}
{{- end }}
