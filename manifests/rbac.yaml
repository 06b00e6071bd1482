apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage
  namespace: moorage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage
rules:
  # The cluster's state.
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [list, watch]}
  # Placing a pod, and saying why not.
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # Which pods belong together.
  - {apiGroups: [""], resources: [services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [pingcap.com], resources: [tidbclusters], verbs: [list, watch]}
  # How many members another owner, such as a database's custom resource, wants.
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
  # Preemption.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # Rebalancing.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # How large a stable member's seat may be.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  # Gangs.
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, priorityclasses], verbs: [list, watch]}
  # Volumes.
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # Devices. From 1.36 an allocation also needs the right to `binding`.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: moorage-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage
  namespace: moorage-system
rules:
  # Leader election. RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage], verbs: [get, list, watch, update]}
  # Stable records.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage
  namespace: moorage-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: moorage-system}
