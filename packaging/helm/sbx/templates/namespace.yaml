{{- if eq (include "sbx.workspaceNamespace" .) .Release.Namespace }}
{{- fail "workspaceNamespace is the release's own, in which nodes could read the routers' keys: name another" }}
{{- end }}
# RBAC cannot limit a list to a label, so the Secrets that nodes watch are kept apart from the routers' keys.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "sbx.workspaceNamespace" . | quote }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
