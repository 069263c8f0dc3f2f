{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "router" "node" }}
---
# What leaves a node is its guests' traffic, which their own policies judge.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sbx.name" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "sbx.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sbx.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $component "router" }}
    - ports: [{port: api}{{ if $.Values.router.ssh }}, {port: ssh}{{ end }}]
      {{- with $.Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- else }}
    - ports: [{port: peer}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sbx.selector" $ | nindent 14 }}
              app.kubernetes.io/component: router
    {{- end }}
    - ports: [{port: probe}]
      {{- with $.Values.networkPolicy.scrapers }}
      from: {{ toJson . }}
      {{- else }}
      # Not from nodes, whose guests would read them.
      from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [sbx]}]
      {{- end }}
{{- end }}
{{- end }}
