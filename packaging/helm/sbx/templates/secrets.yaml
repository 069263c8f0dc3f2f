{{- /* Each is made once, read back at an upgrade, and left by an uninstall, so that clients and old pods keep working. */}}
{{- define "sbx.secret" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name }}
  namespace: {{ quote .root.Release.Namespace }}
  labels:
    {{- include "sbx.labels" .root | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data: {{ toJson .data }}
{{- end }}

{{- $name := include "sbx.name" . }}
{{- $kept := dict }}
{{- range list "token" "tls" "router-peer" "node-peer" }}
{{- $_ := set $kept . (lookup "v1" "Secret" $.Release.Namespace (print $name "-" .)).data }}
{{- end }}

{{- if not .Values.token.existingSecret }}
{{- $data := $kept.token | default (dict "token" (print "sbx_" (randAlphaNum 52) | b64enc)) }}
{{- include "sbx.secret" (dict "root" . "name" (print $name "-token") "data" $data) }}
{{- end }}

{{- if not .Values.tls.existingSecret }}
{{- $service := print $name "." .Release.Namespace }}
{{- $hosts := concat (list "localhost" "127.0.0.1" $name $service (print $service ".svc")) .Values.tls.hosts }}
{{- with .Values.domain }}{{ $hosts = concat $hosts (list . (print "*." .)) }}{{ end }}
{{- $hosts = uniq $hosts | sortAlpha }}
{{- $data := $kept.tls | default dict }}
{{- /* It is no authority, so whoever trusts it trusts no other name. New names therefore take a new one. */}}
{{- if ne (get $data "hosts") (join " " $hosts | b64enc) }}
{{- $addresses := list }}{{ $names := list }}
{{- range $hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- $pair := genSelfSignedCertWithKey "sbx API" $addresses $names 3650 (genPrivateKey "ecdsa") }}
{{- $data = dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "hosts" (join " " $hosts | b64enc) }}
{{- end }}
{{- include "sbx.secret" (dict "root" . "name" (print $name "-tls") "data" $data) }}
{{- end }}

{{- if ne (empty .Values.router.existingPeerSecret) (empty .Values.node.existingPeerSecret) }}
{{- fail "routers and nodes must trust each other: set both router.existingPeerSecret and node.existingPeerSecret, or neither" }}
{{- else if not .Values.node.existingPeerSecret }}
{{- $router := get $kept "router-peer" }}{{ $node := get $kept "node-peer" }}
{{- if not (and $router $node) }}
{{- /* Each side trusts the other's certificate and not its own, so no node can give another orders. */}}
{{- $r := genSelfSignedCertWithKey "sbx-router" nil nil 3650 (genPrivateKey "ecdsa") }}
{{- $n := genSelfSignedCertWithKey "sbx-node" nil (list "sbx-node") 3650 (genPrivateKey "ecdsa") }}
{{- $router = dict "tls.crt" (b64enc $r.Cert) "tls.key" (b64enc $r.Key) "ca.crt" (b64enc $n.Cert) }}
{{- $node = dict "tls.crt" (b64enc $n.Cert) "tls.key" (b64enc $n.Key) "ca.crt" (b64enc $r.Cert) }}
{{- end }}
{{- include "sbx.secret" (dict "root" . "name" (print $name "-router-peer") "data" $router) }}
{{- include "sbx.secret" (dict "root" . "name" (print $name "-node-peer") "data" $node) }}
{{- end }}
