{{- if .Values.crds.install }}
# A template, since Helm never upgrades what is in crds/.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workspaces.sbx.internal
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sbx.internal
  scope: Namespaced
  names: {kind: Workspace, plural: workspaces, singular: workspace, shortNames: [ws], categories: [sbx]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Node, type: string, jsonPath: .status.node}
        # As a date, kubectl would show any time in the future as invalid.
        - {name: Expires, type: string, jsonPath: .status.expiresAt}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Backup, type: date, jsonPath: .status.backup.takenAt, priority: 1}
        - {name: Problem, type: string, jsonPath: .status.problem, priority: 1}
      schema:
        openAPIV3Schema:
          description: A workspace of sbx. Its name is NAME for the operator's, and TENANT.NAME for a tenant's.
          type: object
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, pattern: '^([a-z0-9][-a-z0-9]{0,62}\.)?[a-z0-9][-a-z0-9]{0,62}$'}
            spec:
              description: What to create. Each field but nodeName is the flag of `sbx create`, and counts at the create alone.
              type: object
              default: {}
              x-kubernetes-validations:
                - rule: '[has(self.template), has(self.image), has(self.snapshot)].filter(given, given).size() <= 1'
                  message: name only one of template, image and snapshot
              properties:
                nodeName: {type: string, maxLength: 253, description: The node that is to have it. A change moves it. It is chosen if it is left out.}
                template: {type: string}
                image: {type: string}
                snapshot: {type: string}
                repo: {type: string}
                ref: {type: string}
                cpus: {type: integer, minimum: 1, maximum: 32}
                memory: {{ include "sbx.sizeSchema" . }}
                disk: {{ include "sbx.sizeSchema" . }}
                idle: {{ include "sbx.durationSchema" . }}
                ttl: {{ include "sbx.durationSchema" . }}
                onExpire: {type: string, enum: [pause, stop, delete, discard]}
                env: {type: object, additionalProperties: {type: string}}
                labels: {type: object, maxProperties: 64, additionalProperties: {type: string, maxLength: 1024}}
            status:
              description: What its node last said of it.
              type: object
              # Nodes are upgraded one by one, and may be newer or older than this definition.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                id: {type: string}
                node: {type: string, description: The node whose copy counts. It is empty in the middle of a move.}
                epoch: {type: integer, format: int64, description: Rises with each node that takes the workspace over.}
                state: {type: string, description: 'That of `sbx ls`; or moving, lost or failed.'}
                backup: {type: object, x-kubernetes-preserve-unknown-fields: true, description: What a failover would bring back.}
                recovered: {type: object, x-kubernetes-preserve-unknown-fields: true, description: The last failover and the time of its backup.}
                expiresAt: {type: string, format: date-time}
                problem: {type: string}
{{- end }}
