{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.sbx.internal
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sbx.internal
  scope: Namespaced
  names: {kind: Tenant, plural: tenants, singular: tenant, categories: [sbx]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Max-Workspaces, type: integer, jsonPath: .spec.maxWorkspaces}
        - {name: Max-CPUs, type: integer, jsonPath: .spec.maxCPUs}
        - {name: Max-Memory, type: string, jsonPath: .spec.maxMemory}
        - {name: Max-Disk, type: string, jsonPath: .spec.maxDisk}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Egress, type: string, jsonPath: .spec.egress, priority: 1}
        - {name: Problem, type: string, jsonPath: .status.problem, priority: 1}
      schema:
        openAPIV3Schema:
          description: A tenant of sbx, whose workspaces, names, secrets and logs nobody else's tokens reach.
          type: object
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, pattern: '^[a-z0-9][-a-z0-9]{0,62}$'}
            spec:
              description: Its quota over all nodes. Each field is the flag of `sbx tenant create`; one that is left out sets no limit.
              type: object
              default: {}
              properties:
                maxWorkspaces: {type: integer, minimum: 0}
                maxCPUs: {type: integer, minimum: 0}
                maxMemory: {{ include "sbx.sizeSchema" . }}
                maxDisk: {{ include "sbx.sizeSchema" . }}
                egress: {type: string, enum: [open, public, allow, none]}
                allow: {type: array, items: {type: string}}
                deny: {type: array, items: {type: string}}
                hostPorts: {type: array, items: {type: integer, minimum: 1, maximum: 65535}}
                bandwidth: {type: string}
                maxConnections: {type: integer, minimum: 0}
            status:
              description: How the quota is shared out among the nodes.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                problem: {type: string}
                recall:
                  description: Goes up when a node is short, and asks the others for all that they do not use.
                  type: integer
                  format: int64
                shares:
                  description: By the name of a node, what it may use without asking, and the last recall that it has followed.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      workspaces: {type: integer, minimum: 0}
                      cpus: {type: integer, minimum: 0}
                      memoryBytes: {type: integer, format: int64, minimum: 0}
                      diskBytes: {type: integer, format: int64, minimum: 0}
                      answered: {type: integer, format: int64}
{{- end }}
