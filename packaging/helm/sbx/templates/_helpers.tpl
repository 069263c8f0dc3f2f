{{- define "sbx.name" -}}
{{ ternary .Release.Name (print .Release.Name "-sbx") (contains "sbx" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "sbx.workspaceNamespace" -}}
{{ .Values.workspaceNamespace | default (print (trunc 52 .Release.Namespace) "-workspaces") }}
{{- end }}

{{- define "sbx.image" -}}
{{ required "image.repository is required: push the release's image to a registry of yours, and pass --set image.repository=REGISTRY/sbx" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "sbx.selector" -}}
app.kubernetes.io/name: sbx
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sbx.labels" -}}
{{ include "sbx.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "sbx.tlsSecret" }}{{ .Values.tls.existingSecret | default (print (include "sbx.name" .) "-tls") }}{{ end }}
{{- define "sbx.tokenSecret" }}{{ .Values.token.existingSecret | default (print (include "sbx.name" .) "-token") }}{{ end }}

{{/* Where a pod may run. It takes the root and the values of its component. */}}
{{- define "sbx.scheduling" -}}
{{- $root := index . 0 }}{{ $own := index . 1 -}}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What Kubernetes would mount by itself, but with a mode that keeps the tenants' users out. */}}
{{- define "sbx.accountVolume" -}}
- name: account
  projected:
    defaultMode: 0400
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}

{{- define "sbx.sizeSchema" -}}
{type: string, description: 'A size, such as 512M or 2G.', pattern: '^[0-9]*\.?[0-9]+ ?([bB]|[kKmMgGtT][iI]?[bB]?)$'}
{{- end }}

{{- define "sbx.durationSchema" -}}
{type: string, description: 'A duration, such as 90s, 1h30m or 7d; or "off", in quotes.', pattern: '^(off|never|none|0|([0-9]*\.?[0-9]+ ?[a-zA-Z]+ ?)+)$'}
{{- end }}
