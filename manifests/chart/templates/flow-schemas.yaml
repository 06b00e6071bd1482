{{- $name := include "moorage.name" . }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}-leader-election
  {{ include "moorage.labels" . }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: moorage, namespace: "{{ .Release.Namespace }}"}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [{{ quote .Release.Namespace }}]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  {{ include "moorage.labels" . }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: moorage, namespace: "{{ .Release.Namespace }}"}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
