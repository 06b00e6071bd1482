{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "moorage.name" . }}
  {{ include "moorage.labels" . }}
value: 1000000000
description: For the Moorage scheduler's own pods.
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  template:
    metadata:
      {{ include "moorage.labels" . }}
    spec:
      serviceAccountName: moorage
      priorityClassName: {{ .Values.priorityClassName | default (include "moorage.name" .) | quote }}
      terminationGracePeriodSeconds: 30
      {{- include "moorage.pod" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: moorage
          {{- include "moorage.container" . | nindent 10 }}
          args:
            - run
            - --config=/etc/moorage/config.yaml
            - --default-lease-name=moorage
            - --listen=:10251
            {{- if .Values.webhook.enabled }}
            - --webhook-listen=:10250
            - --webhook-cert-dir=/etc/moorage-webhook
            {{- end }}
            {{- range $file, $_ := .Values.plugins }}
            - --plugin=/plugins/{{ $file }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 10251}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: 10250}
            {{- end }}
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          {{- with .Values.resources }}
          resources: {{ toJson . }}
          {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/moorage, readOnly: true}
            {{- if .Values.webhook.enabled }}
            - {name: certificate, mountPath: /etc/moorage-webhook, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.plugins }}
            - {name: plugins, mountPath: /plugins}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "moorage.configName" . }}
        {{- if .Values.webhook.enabled }}
        - name: certificate
          secret:
            secretName: {{ include "moorage.name" . }}-webhook
            optional: true
        {{- end }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- if .Values.plugins }}
        - name: plugins
          configMap:
            name: {{ include "moorage.pluginsName" . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
