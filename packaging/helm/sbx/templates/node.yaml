{{- $name := include "sbx.name" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-node
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sbx.labels" . | nindent 4 }}
spec:
  # Replacing a pod pauses every workspace of its host, so the operator says when.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "sbx.selector" . | nindent 6 }}
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        {{- include "sbx.labels" . | nindent 8 }}
        app.kubernetes.io/component: node
      annotations: {{ toJson .Values.node.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}-node
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.node.terminationGracePeriodSeconds }}
      {{- include "sbx.scheduling" (list . .Values.node) | nindent 6 }}
      containers:
        - name: node
          image: {{ include "sbx.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - node
            - run
            - --name=$(NODE_NAME)
            - --listen=:7444
            - --advertise=[$(POD_IP)]:7444
            - --probe-listen=:7445
            - --peer-tls=/run/sbx/peer
            - --lease={{ .Values.node.lease }}
            - --backup-every={{ .Values.node.backupEvery }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_NAMESPACE, value: {{ include "sbx.workspaceNamespace" . | quote }}}
            - {name: HOME, value: /tmp}
            - {name: TMPDIR, value: /tmp}
            # One mount has both, so that they can share files by hard links.
            - {name: SBX_HOME, value: /var/lib/sbx/state}
            - {name: SBX_CACHE, value: /var/lib/sbx/cache}
            {{- range $variable, $value := dict "SBX_STORE" .Values.store.url "AWS_ENDPOINT_URL" .Values.store.endpoint "AWS_REGION" .Values.store.region }}
            {{- if $value }}
            - {name: {{ $variable }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- range $setting, $value := .Values.node.settings }}
            - {name: SBX_{{ upper $setting | replace "-" "_" }}, value: {{ quote $value }}}
            {{- end }}
            {{- range .Values.node.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.store.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: peer, containerPort: 7444}
            - {name: probe, containerPort: 7445}
          readinessProbe:
            httpGet: {path: /readyz, port: probe}
            periodSeconds: 5
            timeoutSeconds: 5
          # A restart ends every guest's connections, so only ten minutes of silence earn one.
          livenessProbe:
            httpGet: {path: /healthz, port: probe}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 20
          resources: {{ toJson .Values.node.resources }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if .Values.node.kvm }}
            # Without a device plug-in, Kubernetes has no lesser way to grant /dev/kvm, /dev/fuse and /dev/net/tun.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # To run each tenant and each sandbox as a user of its own, and to reach their files and processes.
              add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETFCAP, SETGID, SETUID]
            # The runtimes' default profiles forbid user namespaces. Each sandbox has a stricter filter of its own.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            {{- end }}
          volumeMounts:
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: peer, mountPath: /run/sbx/peer, readOnly: true}
            - {name: state, mountPath: /var/lib/sbx}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "sbx.accountVolume" . | nindent 8 }}
        - name: peer
          secret: {secretName: {{ .Values.node.existingPeerSecret | default (print $name "-node-peer") | quote }}, defaultMode: 0400}
        - name: state
          hostPath: {path: {{ quote .Values.node.hostPath }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
