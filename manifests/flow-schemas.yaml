# The API server queues Moorage's calls as it does kube-scheduler's, and not with every other pod's in workload-low.
# A FlowSchema has no namespace, but without one here kustomize would not follow a renaming of the account.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: moorage-leader-election
  namespace: moorage-system
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: moorage, namespace: moorage-system}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [moorage-system]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: moorage
  namespace: moorage-system
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: moorage, namespace: moorage-system}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
