{{- $name := include "moorage.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{ include "moorage.labels" . }}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [pingcap.com], resources: [tidbclusters], verbs: [list, watch]}
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, priorityclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  {{- if .Values.batch.enabled }}
  - {apiGroups: [moorage.dev], resources: [teamquotas], verbs: [list, watch]}
  - {apiGroups: [moorage.dev], resources: [teamquotas/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{ include "moorage.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $name }}"}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: "{{ .Release.Namespace }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  {{ include "moorage.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: "{{ .Release.Namespace }}"}
