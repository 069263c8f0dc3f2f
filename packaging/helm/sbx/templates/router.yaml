{{- $name := include "sbx.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-router
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.router.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "sbx.selector" . | nindent 6 }}
      app.kubernetes.io/component: router
  template:
    metadata:
      labels:
        {{- include "sbx.labels" . | nindent 8 }}
        app.kubernetes.io/component: router
      annotations:
        # A new certificate takes new pods.
        sbx.internal/hosts: {{ toJson .Values.tls.hosts | sha256sum | quote }}
        {{- range $key, $value := .Values.router.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}-router
      # Kubernetes would turn a Service named sbx into variables that look like settings.
      enableServiceLinks: false
      {{- include "sbx.scheduling" (list . .Values.router) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sbx.selector" . | nindent 14 }}
              app.kubernetes.io/component: router
      terminationGracePeriodSeconds: 40
      securityContext: {fsGroup: 65532}
      containers:
        - name: router
          image: {{ include "sbx.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - router
            - run
            - --listen=:7443
            - --probe-listen=:7445
            - --cert=/run/sbx/tls/tls.crt
            - --key=/run/sbx/tls/tls.key
            - --peer-tls=/run/sbx/peer
            - --admin-token-file=/run/sbx/token/token
            {{- if .Values.router.ssh }}
            - --ssh-listen=:2222
            {{- end }}
            {{- with .Values.domain }}
            - {{ print "--domain=" . | quote }}
            {{- end }}
          env:
            - {name: POD_NAMESPACE, value: {{ include "sbx.workspaceNamespace" . | quote }}}
            - {name: HOME, value: /tmp}
            - {name: TMPDIR, value: /tmp}
            - {name: SBX_HOME, value: /tmp/state}
            {{- range .Values.router.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 7443}
            - {name: probe, containerPort: 7445}
            {{- if .Values.router.ssh }}
            - {name: ssh, containerPort: 2222}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: probe}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: probe}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # It serves on until the Service has stopped sending it connections.
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.router.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: tls, mountPath: /run/sbx/tls, readOnly: true}
            - {name: peer, mountPath: /run/sbx/peer, readOnly: true}
            - {name: token, mountPath: /run/sbx/token, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "sbx.accountVolume" . | nindent 8 }}
        - name: tls
          secret: {secretName: {{ include "sbx.tlsSecret" . | quote }}, defaultMode: 0400}
        - name: peer
          secret: {secretName: {{ .Values.router.existingPeerSecret | default (print $name "-router-peer") | quote }}, defaultMode: 0400}
        - name: token
          secret: {secretName: {{ include "sbx.tokenSecret" . | quote }}, defaultMode: 0400}
        # It holds copies of the tenants' secrets, which are not to reach a disk.
        - name: tmp
          emptyDir: {medium: Memory}
