{{- if .Values.metrics.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "sbx.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
    {{- range $key, $value := .Values.metrics.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "sbx.selector" . | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  podMetricsEndpoints:
    - {port: probe, path: /metrics}
{{- end }}
