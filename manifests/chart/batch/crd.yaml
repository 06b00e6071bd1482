apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: teamquotas.moorage.dev
  annotations: {helm.sh/resource-policy: keep}  # Deleting it would delete every quota.
spec:
  group: moorage.dev
  scope: Cluster
  names: {kind: TeamQuota, plural: teamquotas, singular: teamquota, shortNames: [tq]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Weight, type: number, jsonPath: .spec.weight}
        - {name: Used, type: string, jsonPath: .status.usedText}
        - {name: Borrowed, type: string, jsonPath: .status.borrowedText}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Problem, type: string, jsonPath: .status.problem}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                parent: {type: string, maxLength: 253, description: The TeamQuota whose rules hold for this team too.}
                namespaces:
                  description: Whose pods may use it.
                  type: array
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                guaranteed:
                  description: Lent while idle, and taken back when needed.
                  type: object
                  maxProperties: 32
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                limit:
                  description: Never passed. A resource that is left out is unlimited.
                  type: object
                  maxProperties: 32
                  additionalProperties: *quantity
                weight:
                  description: Its share of what is spare.
                  type: number
                  default: 1
                  minimum: 0
                  exclusiveMinimum: true
            status:
              type: object
              properties:
                valid: {type: boolean}
                problem: {type: string, description: Why the quota makes no sense. Its pods wait meanwhile.}
                waiting: {type: integer, description: Its pods that have no node.}
                used: {type: object, additionalProperties: {type: string}}
                borrowed: {type: object, additionalProperties: {type: string}}
                usedText: {type: string}
                borrowedText: {type: string}
