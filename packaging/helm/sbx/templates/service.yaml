{{- $name := include "sbx.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.router.service.annotations }}
spec:
  type: {{ .Values.router.service.type }}
  selector:
    {{- include "sbx.selector" . | nindent 4 }}
    app.kubernetes.io/component: router
  ports:
    - {name: api, port: {{ .Values.router.service.port }}, targetPort: api}
    {{- if .Values.router.ssh }}
    - {name: ssh, port: {{ .Values.router.service.sshPort }}, targetPort: ssh}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-router
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sbx.selector" . | nindent 6 }}
      app.kubernetes.io/component: router
