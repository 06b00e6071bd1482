# What PreparedNodes needs in the cluster. Bind the role to the scheduler's service account.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepreparations.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: NodePreparation, plural: nodepreparations}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: ".metadata.ownerReferences[0].name"}
        - {name: Wanted, type: string, jsonPath: .spec.nodeName}
        - {name: Prepared, type: string, jsonPath: .status.nodeName}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, required: [nodeName], properties: {nodeName: {type: string}}}
            status: {type: object, properties: {nodeName: {type: string}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-prepared-nodes
rules:
  - apiGroups: [example.com]
    resources: [nodepreparations]
    verbs: [list, watch, create, patch]
