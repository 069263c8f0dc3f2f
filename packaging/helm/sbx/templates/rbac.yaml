{{- $name := include "sbx.name" . }}
{{- $namespace := include "sbx.workspaceNamespace" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-router
  namespace: {{ quote $namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
rules:
  - {apiGroups: [sbx.internal], resources: [workspaces], verbs: [get, list, watch, update, delete]}
  - {apiGroups: [sbx.internal], resources: [tenants], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [sbx.internal], resources: [workspaces/status, tenants/status], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-node
  namespace: {{ quote $namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
rules:
  - {apiGroups: [sbx.internal], resources: [workspaces], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [sbx.internal], resources: [tenants], verbs: [get, list, watch]}
  - {apiGroups: [sbx.internal], resources: [workspaces/status, tenants/status], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update]}
{{- range $component := list "router" "node" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "sbx.labels" $ | nindent 4 }}
  {{- if eq $component "node" }}
  annotations: {{ toJson $.Values.node.serviceAccountAnnotations }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-{{ $component }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "sbx.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $component }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
